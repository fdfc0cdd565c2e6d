from golden.cli import main

main()
