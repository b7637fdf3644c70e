"""One spelling for text that looks the same, and familiar characters for those that a model has not seen."""

import unicodedata

import regex

# Sets, for use inside a character class of a version 1 pattern.
UNSPACED_LETTERS = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
SPACED_LETTER = rf"[[\p{{L}}\p{{M}}]--{UNSPACED_LETTERS}]"

APOSTROPHES = "'’‘ʼ´′‚‛"
QUOTES = '"“”„‟«»″'
_QUOTE_PAIRS = (('"', '"'), ("“", "”"), ("„", "“"), ("«", "»"))
_ALIKE = (APOSTROPHES, "-‐‑−", "–—―‒-", " \xa0\u202f\u2009")
_LONGHAND = {"…": "...", "œ": "oe", "Œ": "Oe"}
# Soft hyphens, zero-width spaces, direction marks and controls. Joiners are part of the spelling of Persian and of
# Indic scripts, so they go only from scripts that have no use for them.
_INVISIBLE = regex.compile(
    r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u034f\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufe0e\ufe0f\ufeff]"
    r"|(?<![^\p{Latin}\p{Greek}\p{Cyrillic}\p{Han}\p{Script=Common}])[\u200c\u200d]+"
)
_QUOTE = regex.compile(rf"«\s|\s»|[{QUOTES}]")


def normalize(text: str) -> str:
    """NFC, without invisible characters."""
    if not text.replace("\xa0", "").isprintable() or "\ufe0f" in text:
        text = _INVISIBLE.sub("", text)
    return unicodedata.normalize("NFC", text)


def familiar(character: str, alphabet: str) -> str:
    """A character, or a few, of the alphabet that mean the same; failing that, the character itself."""
    candidates = [twin for twins in _ALIKE if character in twins for twin in twins]
    if unicodedata.category(character)[0] in "LPZ":  # not ² or ™
        candidates.append(unicodedata.normalize("NFKC", character))
    candidates.append(_LONGHAND.get(character, character))
    return next((text for text in candidates if all(part in alphabet or part == " " for part in text)), character)


def familiar_quotes(text: str, alphabet: str) -> str:
    """Rewrites quotation marks that are not in the alphabet, which is in order of frequency, in its commonest style."""
    styles = [pair for pair in _QUOTE_PAIRS if pair[0] in alphabet and pair[1] in alphabet]
    if not styles:
        return text
    opening, closing = min(styles, key=lambda pair: alphabet.index(pair[0]))

    def rewrite(match: regex.Match) -> str:
        quote = match[0].strip()
        if quote in alphabet:
            return match[0]
        before = text[match.start() - 1 : match.start()]
        opens = quote == "„" or not before.strip() or before in "([{"
        return opening if opens and not match[0][0].isspace() else closing

    return _QUOTE.sub(rewrite, text)
