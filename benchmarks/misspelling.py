"""Seeded typos, of the kinds that fingers make."""

import random
import re

_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_PLACES = {key: (y, x + y / 2) for y, row in enumerate(_ROWS) for x, key in enumerate(row)}
KINDS = ("drop", "swap", "neighbour", "double", "any letter")


def misspelt_word(word: str, rng: random.Random) -> str:
    while True:
        at, kind = rng.randrange(len(word)), rng.choice(KINDS)
        head, letter, tail = word[:at], word[at], word[at + 1 :]
        y, x = _PLACES.get(letter.lower(), (9, 9))
        near = [key for key, (row, at) in _PLACES.items() if max(abs(row - y), abs(at - x)) <= 1]
        typed = {
            "drop": head + tail,
            "swap": head + tail[:1] + letter + tail[1:],
            "neighbour": head + rng.choice(near or [letter]) + tail,
            "double": head + letter * 2 + tail,
            "any letter": head + rng.choice("".join(_ROWS)) + tail,
        }[kind].lower()
        if typed != word.lower():
            return typed.capitalize() if word[0].isupper() else typed


def misspelt(question: str, seed: str, count: int = 2) -> str:
    """With a typo in each of `count` words of five letters or more, drawn at random."""
    rng = random.Random(seed)
    parts = re.split(r"(\w+)", question)
    words = [at for at, part in enumerate(parts) if len(part) >= 5 and part.isalpha()]
    for at in rng.sample(words, min(count, len(words))):
        parts[at] = misspelt_word(parts[at], rng)
    return "".join(parts)
