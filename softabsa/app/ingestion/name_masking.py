"""Masking of personal names: the author's, and others that their context or a name list shows."""

import re
from collections.abc import Iterable, Iterator
from importlib.resources import files
from itertools import groupby, takewhile

from simplemma.strategies import DefaultDictionaryFactory

Span = tuple[int, int]


def _load_word_set(file_name: str) -> set[str]:
    return set(files(__package__).joinpath(file_name).read_text(encoding="utf-8").split())


_NON_NAME_WORDS = _load_word_set("no_names.txt")  # common words, which end a name
_INSTITUTION_WORDS = _load_word_set("institutions.txt")  # banks, mobile operators and so on
_LISTED_NAMES = _load_word_set("personal_names.txt")  # model-written, and mostly Ghanaian
_DICTIONARY_FACTORY = DefaultDictionaryFactory()

_INTRODUCTION = (
    r"\bmy (?:(?:full|first|real|legal|last|account|user) ?)?(?:sur)?name"
    r"(?:s? ?(?:is|are|be)\b|['’]s|s? ?:)"
    r"|\bi(?: a|['’])m (?:called|by name)\b|\bname ?:"
)
_CURRENCY = r"(?:gh[sc₵¢]?|[₵¢₦]|cedis?|kshs?|kes|ngn|naira|etb|birr|ugx|tsh|tzs|zmw|rwf)"
NAME_PREFILTER_PATTERN = rf"(?i:{_INTRODUCTION}|{_CURRENCY}\.? ?\pN|\pN ?{_CURRENCY})|\["

_INTRODUCTION_PATTERN = re.compile(rf"(?:{_INTRODUCTION})[ :,-]*", re.IGNORECASE)
_AMOUNT_PATTERN = re.compile(
    rf"(?<![a-z]){_CURRENCY}\.? ?\d|\d ?{_CURRENCY}(?![a-z])", re.IGNORECASE
)
_RECEIPT_KEYWORD_PATTERN = re.compile(
    r"confirmed|payment|cash ?(?:in|out)|received|sent|paid|transfer|withdr[ae]w|deposit|credit"
    r"|debit|balance|amount|loan|sender|recipient|beneficiary|trans(?:action)?\.? id",
    re.IGNORECASE,
)
_MASKED_NUMBER = r"\[(?:phone|number)\]"
_RELATIVE = "brother|sister|mother|father|wife|husband|son|daughter|friend|uncle|aunt"
# A party is the payer or payee in a receipt. This matches the text before its name: "sent to ".
_PARTY_PREFIX_PATTERN = re.compile(
    r"\b(?:to|from|by|dear|hello|hi|recipient|receiver|sender|beneficiary|payee|payer"
    r"|agent|merchant)"
    rf"\b[ :-]+(?:(?:agent|merchant|my (?:{_RELATIVE})) )?"
    rf"(?P<number>\(?(?:{_MASKED_NUMBER}|[A-Z]?\d{{5,7}})\)?[ ,(:-]*)?"
    rf"|\bref(?:erence)?: ?(?=[^\[.]{{1,60}},{_MASKED_NUMBER})",
    re.IGNORECASE,
)
# Matches up to the name in "YAW ADU has sent you GHS 4".
_LEADING_PAYER_PATTERN = re.compile(
    r"(?:^|[.:] )(?=[A-Z][\w' -]{2,60} has (?:sent|paid|transferred) )"
)
# Receipt text that follows a party's name.
_PARTY_SUFFIX_PATTERN = re.compile(
    rf"[ ,(-]*{_MASKED_NUMBER}"
    r"|[ .,]*(?:current balance|has been completed|on \d+[/-]\d|trans(?:action)?\.? id)",
    re.IGNORECASE,
)
# An agent's shop name can consist of common words: "GOD IS ABLE STORES on 2025-01-31".
_SHOP_NAME_PATTERN = re.compile(r"(?<=- )[A-Z][A-Z&' ]{2,60}(?= on \d+[/-]\d)")
_HONORIFIC_PATTERN = re.compile(
    r"(?:(?:mr|mrs|ms|miss|dr|madam|rev|hon|prof)\b\.? ?)?", re.IGNORECASE
)
_WORD_PATTERN = re.compile(r" {0,2}([A-Z]\.(?= ?[A-Z])|[^\W\d_]+(?:['’-][^\W\d_]{2,})*(?![\w'’]))")
# Words that end in -ed or -ing, except names such as Blessing, Mohammed and Alfred.
_PARTICIPLE_PATTERN = re.compile(
    r"(?!blessing|sterling|irving|.*m[ae]d?ed|.*(?:fr|ee|ji)e?d)\w{3,}(?:ed|ing)"
)
MAX_NAME_WORDS = 5

# A cue is text that may precede a name. After a strong cue, one capitalised word is a name.
_STRONG_CUE = (
    r"\b(?:(?:account|acc?t?|momo|wallet|registered|full|sur|user|his|her|whose|the|my) ?names?"
    r"(?: on (?:the|my|it)(?: \w+)??)?(?: is| was| be)?|name is|by name|named|me din de"
    r"|(?:best |kind |warm )?regards|sincerely|faithfully|yours truly|signed"
    r"|mr|mrs|madam|maame|auntie|aunty|alhaji|hajia|pastor)\b"
)
_I_AM_CUE = r"\b(?:am|i ?['’]?m|i be)\b"
_WEAK_CUE = (
    rf"{_I_AM_CUE}|\b(?:name|this is|it['’]?s|it is|na|called|call|contact|one|from|by|to|for"
    rf"|with|thanks?(?: you)?|dear|miss|dr|agent|manager|officer|teller|staff|{_RELATIVE})\b"
    rf"|{_MASKED_NUMBER}|[-~(]"
)
# The first lookaround only saves time: no cue starts inside a word.
_CUE_PATTERN = re.compile(
    rf"(?:\b|(?=[-~(\[]))(?:(?P<strong>{_STRONG_CUE})|{_WEAK_CUE})[\s.,:(-]*", re.IGNORECASE
)
# After these cues, two capitalised words are a name even if neither is in `_LISTED_NAMES`.
_IDENTITY_CUE_PATTERN = re.compile(
    rf"{_I_AM_CUE}|name|this is|agent|manager|officer|teller|{_RELATIVE}|{_MASKED_NUMBER}",
    re.IGNORECASE,
)
_SIGN_OFF_CUE_PATTERN = re.compile(r"thank|from|by|[-~]", re.IGNORECASE)
# Matches text that follows a name: "Ama Ofori on [phone]", "Ama Ofori is my name".
_NAME_SUFFIX_PATTERN = re.compile(
    rf"(?:[\s.,:(-]|\b(?:on|at|with|number|no|tel|phone|momo)\b)*{_MASKED_NUMBER}| is my name",
    re.IGNORECASE,
)
_AUTHOR_WORD_PATTERN = re.compile(r"\[[a-z ]+\]|[^\W\d_]{2,}")  # a placeholder is one token
_LATIN_LETTER_PATTERN = re.compile("[A-ɯ]")  # up to the open e and o of Ghanaian alphabets
_WORD_START_PATTERN = re.compile(r"(?<![\w'’\[-])[^\W\d_]+")
_CAPITALISED_PAIR = r"\p{Lu}[\pL'’.-]* +\p{Lu}"
LIKELY_NAME_PREFILTER_PATTERN = (
    rf"(?i:{_STRONG_CUE}|{_I_AM_CUE}|\b(?:{'|'.join(sorted(_LISTED_NAMES))})\b)|\["
    rf"|(?i:{_WEAK_CUE})[\s.,:(-]*{_CAPITALISED_PAIR}"
)


def mask_names(text: str) -> str:
    """Replace with "[name]" the names that an introduction or a receipt identifies as such.

    Numbers and codes must be masked first.
    """
    return _replace_spans(text, {*_find_introduced_names(text), *_find_receipt_parties(text)})


def mask_likely_names(text: str) -> str:
    """Replace with "[name]" the words that resemble a name, given their spelling and context."""
    return _replace_spans(text, {*_find_names_after_cues(text), *_find_names_without_cues(text)})


def mask_author_name(text: str, author: str) -> str:
    """Replace with "[name]" each run of words in `text` that are all words of `author`.

    Display names such as "Good Music" contain ordinary words, so one English word is masked only if
    it is a listed name that is capitalised as a name, and several only if they are capitalised or
    the whole text.
    """
    lower_case_text = text.lower()
    author_words = _AUTHOR_WORD_PATTERN.findall(author.lower())
    if not any(word in lower_case_text for word in author_words):
        return text
    # The joined words are the name as it appears in a user name.
    name_words = {*author_words, "".join(author_words)}
    spans = []
    for is_in_author, group in groupby(
        _AUTHOR_WORD_PATTERN.finditer(text), key=lambda word: word[0].lower() in name_words
    ):
        run = list(group)
        start, end = run[0].start(), run[-1].end()
        is_capitalised = text[start].isupper() and (
            len(run) > 1 or not _is_capitalised_by_context(text[:start], text[end:])
        )
        is_prominent = is_capitalised or text[start:end] == text.strip(" .!")
        if is_in_author and _is_author_name({word[0].lower() for word in run}, is_prominent):
            spans.append((start, end))
    return _replace_spans(text, spans)


def _is_capitalised_by_context(prefix: str, suffix: str) -> bool:
    """Return whether the word between `prefix` and `suffix` would be capitalised as a non-name.

    It is if it starts a sentence ("Hope you fix it") or precedes a capitalised word ("I HOPE SO").
    """
    next_word = re.match(r" +([^\W\d_]+)", suffix)
    starts_sentence = prefix.rstrip(" ")[-1:] in ("", *".!?\n")
    return next_word is not None and (
        starts_sentence or (next_word[1] != "I" and next_word[1][0].isupper())
    )


def _is_author_name(words: set[str], is_prominent: bool) -> bool:
    """Return whether adjacent `words` of a display name are used as a name, not as English."""
    name_words = words - _NON_NAME_WORDS - _INSTITUTION_WORDS
    return (len(name_words) > 1 and is_prominent) or any(
        (len(word) > 2 and not _is_english_word(word))
        or (word in _LISTED_NAMES and (len(words) > 1 or is_prominent))
        for word in name_words
    )


def _replace_spans(text: str, spans: Iterable[Span]) -> str:
    """Replace each of `spans` with "[name]". Overlapping spans are merged."""
    pieces, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            pieces += [text[position:start], "[name]"]
        position = max(position, end)
    return "".join([*pieces, text[position:]])


def _is_english_word(word: str) -> bool:
    """Return whether `word` is an English word. The dictionary capitalises proper nouns."""
    dictionary = _DICTIONARY_FACTORY.get_dictionary("en")
    return all(part in dictionary for part in re.split("[-'’.]", word.lower()) if len(part) > 1)


def _is_proper_noun(word: str) -> bool:
    return word.title() in _DICTIONARY_FACTORY.get_dictionary("en")


def _is_listed_name(word: str) -> bool:
    return not _LISTED_NAMES.isdisjoint(word.lower().split("-"))


def _find_introduced_names(text: str) -> Iterator[Span]:
    """Yield the span of each name after an introduction such as "my name is" or "name:"."""
    for introduction in _INTRODUCTION_PATTERN.finditer(text):
        prefix = text[max(0, introduction.start() - 12) : introduction.start()].lower()
        is_form_field = introduction[0].lower().startswith("name")  # "name:"
        if is_form_field and prefix.endswith(("app ", "bank ", "device ", "phone ", "company ")):
            continue
        words = _match_name_words(text, introduction.end(), ignore_case=True)
        is_emoticon = len(words) == 1 and len(words[0][1]) == 1  # "name :D"
        if words and not is_emoticon and not (is_form_field and words[0][1].islower()):
            yield words[0].start(1), words[-1].end()


def _find_names_after_cues(text: str) -> Iterator[Span]:
    """Yield the span of each name after a cue. The weaker the cue, the more evidence it needs."""
    for cue in _CUE_PATTERN.finditer(text):
        if not (matches := _match_likely_name_words(text, cue.end())):
            continue
        words = [match[1] for match in matches]
        is_capitalised = all(word[0].isupper() for word in words)
        n_listed = sum(map(_is_listed_name, words))
        n_non_english = sum(not _is_english_word(word) for word in words)
        if cue["strong"]:
            is_name = n_listed + n_non_english + is_capitalised > 1
        elif n_listed:
            is_name = n_non_english > 0 or (
                (words[0].istitle() or len(words) > 1) and bool(_IDENTITY_CUE_PATTERN.match(cue[0]))
            )
        elif is_capitalised and len(words) > 1:
            ends_text = not text[matches[-1].end() :].strip(" .")
            is_name = n_non_english > 0 and bool(
                _IDENTITY_CUE_PATTERN.match(cue[0])
                or (ends_text and n_non_english > 1 and _SIGN_OFF_CUE_PATTERN.match(cue[0]))
            )
        else:
            is_name = n_non_english > 1 and bool(re.match(rf"(?i){_I_AM_CUE}|\[", cue[0]))
        if is_name:
            yield matches[0].start(1), matches[-1].end()


def _find_names_without_cues(text: str) -> Iterator[Span]:
    """Yield the span of each name that `_LISTED_NAMES`, or the text after it, identifies."""
    has_suffix = "[" in text or "my name" in text.lower()
    if not has_suffix and _LISTED_NAMES.isdisjoint(re.findall(r"[^\W\d_]+", text.lower())):
        return
    for first_word in _WORD_START_PATTERN.finditer(text):
        if not (has_suffix or first_word[0][0].isupper() or _is_listed_name(first_word[0])):
            continue
        matches = _match_likely_name_words(text, first_word.start())
        words = [match[1] for match in matches]
        if not words or (_is_english_word(words[0]) and not _is_listed_name(words[0])):
            continue
        n_listed = sum(map(_is_listed_name, words))
        n_non_english = sum(not _is_english_word(word) for word in words)
        is_title_case_pair = len(words) > 1 and all(word.istitle() for word in words)
        if _NAME_SUFFIX_PATTERN.match(text, matches[-1].end()):
            is_name = n_listed > 0 or n_non_english > 1 or is_title_case_pair
        elif is_title_case_pair and n_listed:
            is_name = n_listed > 1 or not _is_english_word(words[1])
        else:
            is_name = n_listed > 1 and n_non_english > 0
        # A short name such as "ama" is also a word in other languages, unless it is capitalised.
        is_name |= any(
            _is_listed_name(word)
            and not _is_english_word(word)
            and len(word) > (3 if word.istitle() else 4)
            for word in words[:2]
        )
        if is_name:
            yield matches[0].start(1), matches[-1].end()


def _match_likely_name_words(text: str, start: int) -> list[re.Match[str]]:
    """Return the words of `_match_name_words` up to the first that is unlikely to be in a name.

    An English word is likely only if it is a listed name, or is in title case after such a word.
    """
    words = _match_name_words(text, start, ignore_case=True)

    def is_likely(word: re.Match[str]) -> bool:
        if word[1].lower() in _INSTITUTION_WORDS or not _LATIN_LETTER_PATTERN.match(word[1]):
            return False
        if _is_listed_name(word[1]):
            return True
        is_second_word = word in words[1:2]
        if is_second_word and _is_listed_name(words[0][1]) and _is_proper_noun(word[1]):
            return True  # a surname such as Smith
        if word[1].islower() and not words[0][1].islower():
            return is_second_word and not _is_english_word(word[1])
        return not _is_english_word(word[1]) or (word[1].istitle() and words[0][1].istitle())

    return list(takewhile(is_likely, words))


def _find_receipt_parties(text: str) -> Iterator[Span]:
    """Yield the span of each payer's or payee's name, if `text` resembles a receipt."""
    has_amount = bool(_AMOUNT_PATTERN.search(text))
    if not ((has_amount or "[" in text) and _RECEIPT_KEYWORD_PATTERN.search(text)):
        return
    for prefix in (*_PARTY_PREFIX_PATTERN.finditer(text), *_LEADING_PAYER_PATTERN.finditer(text)):
        # The `number` group is a phone, account or agent number before the name.
        follows_number = bool(prefix.groupdict().get("number"))
        if follows_number and (shop_name := _SHOP_NAME_PATTERN.match(text, prefix.end())):
            yield shop_name.span()
            continue
        words = _match_name_words(text, prefix.end(), ignore_case=False)
        if not words or any(word[1].lower() in _INSTITUTION_WORDS for word in words):
            continue
        has_receipt_suffix = _PARTY_SUFFIX_PATTERN.match(text, words[-1].end())
        is_capitalised = words[0][1][0].isupper()
        has_honorific = words[0].start() > prefix.end()
        is_person = has_honorific or re.search(rf"(?i)^dear|\b(?:{_RELATIVE}) $", prefix[0])
        has_name_context = (
            follows_number
            or (is_person and has_amount)
            or (len(words) > 1 and (has_amount or "[code]" in text))
        )
        follows_number_and_dash = follows_number and prefix[0].rstrip().endswith("-")
        if (
            (is_capitalised and has_name_context)
            or follows_number_and_dash
            or (has_receipt_suffix and (is_capitalised or len(words) > 1))
        ):
            yield words[0].start(1), words[-1].end()


def _match_name_words(text: str, start: int, *, ignore_case: bool) -> list[re.Match[str]]:
    """Return the consecutive words from offset `start` that could form a name.

    An honorific is skipped. The name ends at a common word or, unless `ignore_case` is set, at a
    lower-case word after a capitalised first word. Group 1 of each match is the word.
    """
    position = _HONORIFIC_PATTERN.match(text, start).end()  # type: ignore[union-attr]
    words: list[re.Match[str]] = []
    while len(words) < MAX_NAME_WORDS and (word := _WORD_PATTERN.match(text, position)):
        lower_case_word = word[1].lower()
        if lower_case_word in _NON_NAME_WORDS or (
            not (word[1].istitle() or lower_case_word in _LISTED_NAMES)
            and _PARTICIPLE_PATTERN.fullmatch(lower_case_word)
        ):
            break
        # Surnames are often typed in lower case, but such names rarely exceed three words.
        if (
            words
            and word[1].islower()
            and (len(words) > 2 or not (ignore_case or words[0][1].islower()))
        ):
            break
        words.append(word)
        position = word.end()
    return words
