"""NVIDIA's GPUs by compute capability, as patterns for the words of a name. Those with no tensor cores are left out.

A workstation card's number says little: Quadro RTX 6000, RTX A6000, RTX 6000 Ada and RTX PRO 6000 are four generations.
"""

_GEFORCE = r"(?: ?(?:ti|super|d))*"
PRODUCTS = {
    70: r"v100[a-z]{0,3}|gv100|titan v",
    75: rf"t4g?|rtx ?20[678]0{_GEFORCE}|titan rtx|(?<=quadro )rtx ?[34568]000",
    80: r"a(?:100|800|30)[dx]?|ax800",
    86: rf"a(?:2|10[gm]?|16|40)|rtx ?(?:2050|30[5-9]0){_GEFORCE}|(?:rtx ?)?a(?:[1-6]000|[45]500)|rtx ?a[45]00",
    87: r"(?:agx ?)?orin",
    89: rf"l(?:2|4|20|40[gs]?)|rtx ?40[5-9]0{_GEFORCE}|rtx ?(?:500|[1-6]000|[34]500|5880)e? ?(?:sff ?)?ada",
    90: r"h(?:20|100|200|800)(?:l|xm)?|gh200",
    100: r"b100|g?b200",
    103: r"g?b300",
    110: r"(?:agx ?)?thor",
    120: rf"rtx ?50[5-9]0{_GEFORCE}|rtx ?pro ?(?:500|[1-6]000|4500)d?",
    121: r"gb10|dgx ?spark",
}
