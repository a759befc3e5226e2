"""How the kinds of kernel are told apart on the screen."""

from mage_tui.records import Kind

COMMUNICATION_MARK = "⇄"
KIND_STYLES: dict[Kind, str] = {
    "triton": "triton",
    "inductor": "triton",
    "library": "",
    "communication": "transfer",
    "memcpy": "transfer",
    "memset": "transfer",
}
