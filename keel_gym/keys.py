"""Key names and the state of the keyboard. The codes are GLFW's, as in Keel."""

import string

KEYS: dict[str, int] = {
    **{character: ord(character) for character in string.ascii_uppercase + string.digits},
    **dict(zip(["SPACE", "APOSTROPHE", "COMMA", "MINUS", "PERIOD", "SLASH", "SEMICOLON", "EQUAL"], b" ',-./;=")),
    **dict(zip(["LEFT_BRACKET", "BACKSLASH", "RIGHT_BRACKET", "GRAVE_ACCENT"], b"[\\]`")),
    **{
        name: first + index
        for first, names in {
            256: "ESCAPE ENTER TAB BACKSPACE INSERT DELETE RIGHT LEFT DOWN UP PAGE_UP PAGE_DOWN HOME END",
            290: " ".join(f"F{number}" for number in range(1, 13)),
            340: "LEFT_SHIFT LEFT_CONTROL LEFT_ALT LEFT_SUPER RIGHT_SHIFT RIGHT_CONTROL RIGHT_ALT RIGHT_SUPER",
        }.items()
        for index, name in enumerate(names.split())
    },
}
"""By the name after `keel.KEY_`."""


class Input:
    """The keyboard, as of this tick. With no window, no key is ever down."""

    def __init__(self) -> None:
        self.down: set[int] = set()
        self.pressed: set[int] = set()
        self.released: set[int] = set()

    def is_key_down(self, key: int) -> bool:
        """Also true for a tap that began and ended within the last tick."""
        return key in self.down or key in self.pressed

    def is_key_pressed(self, key: int) -> bool:
        return key in self.pressed

    def is_key_released(self, key: int) -> bool:
        return key in self.released
