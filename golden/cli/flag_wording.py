"""The library words its refusals for Python. A command says the same in flags.

    Look one up with sparse=True or scales=...      Look one up with --sparse or --scales
    split_k is 0, but must be ...                   --split-k is 0, but must be ...

Advice that has no flag is written as "(in Python, ...)" before a full stop, and is left out here.
"""

import re

# Keywords that have a flag of the same name. `shape`, `order` and `ld` are not here: they are settings of a file.
KEYWORDS = (
    "accumulator count device index lanes saturate scales seed sparse start "
    "a_scale b_scale c_last k_order max_steps partial_format promote_every remainder_first scale_a scale_b "
    "scale_block scale_order bias_first split_interleaved split_k split_order split_unit total_format"
)
FLAGS = {keyword: "--" + keyword.replace("_", "-") for keyword in KEYWORDS.split()} | {"inputs": "--format"}
_ANY = "|".join(FLAGS)
_UNLIKE_ENGLISH = "|".join(keyword for keyword in FLAGS if "_" in keyword)
_START = r"(?<![\w./:'\"-])"  # not inside a path, a quotation or an array's name
PYTHON_ONLY = re.compile(r" \(in Python, .*?\)(?=\.(?:\s|$))")
CONSTRUCTOR = re.compile(r"(?:emu\.)?(?:Schedule|Epilogue)\(([^()]*)\)")
ASSIGNMENT = re.compile(rf"{_START}({_ANY})=(?:True|\.\.\.|'?([\w-]+)'?)?")
BARE_KEYWORD = re.compile(rf"{_START}({_UNLIKE_ENGLISH})(?![\w/=-]|[.:]\w)")
ABOUT_A_UNIT_FILE = re.compile(r".*\.toml: ", re.IGNORECASE)
PHRASES = {
    r"Round it with emu\.cast\(.*?\)\.": "Round it with --round.",
    r"or use 'cpu'": "or use --device cpu",
    r"Use op\.mma or op\.execute, or look .*?\.": "Leave it out, or check one instruction with --registers.",
    r"Use op\.mma or emu\.gemm on matrices\.": "Check matrices instead.",
    r"Build it with op\.\w+\.pack\(matrix\)": "See `wavemu layout` for where each element belongs",
    r", or build the registers with op\.\w+\.pack\(matrix\)|op\.execute or ": "",
    r"(^|the [xyz] of )(grid|block|cluster|shared)(?= is| has)": r"\1--\2",
    r"(?<=Give )the entry": "--entry",
    r"(?<=so give )one(?=: the threads)": "--block",
    r"(?<=Give the launch )more shared": "more --shared",
    r"do not declare it an output": "give it as inout=, or add fill=0",
    r"symbols\['(.*?)'\]": r"--symbol \1",
    r"a NumPy scalar of its type, or bytes": "it with its format, as in 0.5:format=f16, or as bytes=FILE",
}


def in_flags(message: str) -> str:
    if ABOUT_A_UNIT_FILE.match(message):  # whose keys are spelt as in Python
        return message
    message = CONSTRUCTOR.sub(r"\1", PYTHON_ONLY.sub("", message))
    for pattern, words in PHRASES.items():
        message = re.sub(pattern, words, message)
    message = ASSIGNMENT.sub(lambda found: f"{FLAGS[found[1]]} {found[2] or ''}".strip(), message)
    return BARE_KEYWORD.sub(lambda found: FLAGS[found[1]], message)
