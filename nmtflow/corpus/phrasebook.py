"""A synthetic English-French corpus, packed like WMT's archives, for a first run that needs no network.

Its small grammar has agreement in gender and number, elision, adjectives on either side of the noun, negation
around the verb, and object pronouns before it.
"""

import gzip
import io
import random
import re
import tarfile
from pathlib import Path

from nmtflow.files import replacing

SIZES = {"train": 20_000, "dev": 300, "test": 300}


def _table(text: str) -> list[list[str]]:
    return [entry.split() for entry in text.split(",")]


PEOPLE = _table(
    "neighbour voisin m, friend ami m, boy garçon m, teacher professeur m, doctor médecin m, student étudiant m,"
    "baker boulanger m, farmer fermier m, king roi m, girl fille f, sister sœur f, mother mère f, queen reine f,"
    "aunt tante f, singer chanteuse f, nurse infirmière f"
)
THINGS = _table(
    "book livre m, ticket billet m, bag sac m, bicycle vélo m, tree arbre m, umbrella parapluie m, bed lit m,"
    "computer ordinateur m, car voiture f, apple pomme f, key clé f, table table f, shirt chemise f, map carte f,"
    "plate assiette f, suitcase valise f, lamp lampe f, ladder échelle f, chair chaise f, flower fleur f"
)
BEFORE = _table("small petit petite, big grand grande, pretty joli jolie, bad mauvais mauvaise")
COLOURS = _table(
    "red rouge rouge, green vert verte, black noir noire, white blanc blanche, blue bleu bleue, heavy lourd lourde"
)
MOODS = _table("tired fatigué fatiguée, happy heureux heureuse, sad triste triste, proud fier fière, polite poli polie")
VERBS = _table(
    "find trouv, like aim, keep gard, want désir, show montr, bring apport, hide cach, forget oubli, repair répar,"
    "draw dessin, use utilis, order command"
)
PLACES = [
    ("", ""),
    ("", ""),
    (" at the station", " à la gare"),
    (" at the market", " au marché"),
    (" in the garden", " dans le jardin"),
    (" near the hotel", " près de l'hôtel"),
    (" today", " aujourd'hui"),
    (" every morning", " chaque matin"),
]
PRONOUNS = _table("I je e, we nous ons, you vous ez, he il e, she elle e, they ils ent")
OBJECTS = _table("him le, her la, them les, us nous")


def _noun_phrase(choose: random.Random, nouns: list[list[str]], after: list[list[str]]) -> tuple[str, str, bool]:
    english, french, gender = choose.choice(nouns)
    plural, form = choose.random() < 0.35, 1 + (gender == "f")

    def number(word: str) -> str:
        return word + "s" * (plural and word[-1] not in "sx")

    english, french = number(english), number(french)
    if choose.random() < 0.5:
        adjective = choose.choice(after)
        english, french = f"{adjective[0]} {english}", f"{french} {number(adjective[form])}"
    if choose.random() < 0.25:
        adjective = choose.choice(BEFORE)
        english, french = f"{adjective[0]} {english}", f"{number(adjective[form])} {french}"
    vowel = french[0] in "aeiouéè"
    determiners = [("the", "les"), ("my", "mes"), ("these", "ces"), ("two", "deux")] if plural else [
        ("the", "le" if form == 1 else "la"),
        ("my", "mon" if form == 1 or vowel else "ma"),
        ("this", "cette" if form == 2 else "cet" if vowel else "ce"),
        ("an" if english[0] in "aeiou" else "a", "un" if form == 1 else "une"),
    ]  # fmt: skip
    determiner = choose.choice(determiners)
    return f"{determiner[0]} {english}", f"{determiner[1]} {french}", plural


def _sentence(choose: random.Random) -> tuple[str, str]:
    if choose.random() < 0.3:
        subject, sujet, ending = choose.choice(PRONOUNS)
        singular = subject in ("he", "she")
    else:
        subject, sujet, plural = _noun_phrase(choose, PEOPLE, MOODS)
        ending, singular = "ent" if plural else "e", not plural
    verb, stem = choose.choice(VERBS)
    if choose.random() < 0.2:
        (thing, pronoun), chose = choose.choice(OBJECTS), ""
    else:
        (thing, chose, _), pronoun = _noun_phrase(choose, THINGS, COLOURS), ""
    (place, lieu), kind = choose.choice(PLACES), choose.choice(["plain", "plain", "negative", "question"])
    do, verbe = "does" if singular else "do", f"{pronoun} {stem}{ending}"
    english, french = {
        "plain": (f"{subject} {verb}{'s' * singular} {thing}{place}.", f"{sujet} {verbe} {chose}{lieu}."),
        "negative": (
            f"{subject} {do} not {verb} {thing}{place}.",
            f"{sujet} ne {verbe} pas {re.sub('^une? ', 'de ', chose)}{lieu}.",
        ),
        "question": (f"{do} {subject} {verb} {thing}{place}?", f"est-ce que {sujet} {verbe} {chose}{lieu} ?"),
    }[kind]
    french = re.sub(r"\b(?:(l)[ea]|([jnd]|qu)e) (?=[aeiouéè])", r"\1\2'", " ".join(french.split())).replace(" .", ".")
    return english[0].upper() + english[1:], french[0].upper() + french[1:]


def phrasebook(seed: int = 0) -> dict[str, list[tuple[str, str]]]:
    """No English sentence occurs twice, in or across the splits."""
    choose, distinct = random.Random(seed), dict[str, str]()
    while len(distinct) < sum(SIZES.values()):
        distinct.update([_sentence(choose)])
    pairs = list(distinct.items())
    choose.shuffle(pairs)
    return {split: [pairs.pop() for _ in range(size)] for split, size in SIZES.items()}


def pack_phrasebook(path: Path) -> Path:
    with replacing(path) as draft, tarfile.open(draft, "w") as archive:
        for split, pairs in phrasebook().items():
            for language, side in zip(("en", "fr"), zip(*pairs, strict=True), strict=True):
                text = "".join(line + "\n" for line in side).encode()
                name = f"training/phrasebook.{language}.gz" if split == "train" else f"dev/{split}.{language}"
                data = gzip.compress(text, 1, mtime=0) if split == "train" else text
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return path
