"""One module for each command, named after it, with a function `run`. `golden.cli.COMMANDS` lists them."""
