"""Masking of personal data and credentials in review text. Amounts and versions are kept.

Each `*_PREFILTER_PATTERN` is an RE2 pattern that matches every text that its masking function could
change, so that Arrow can skip the others. The other string constants are pattern fragments. If a
pattern has a `secret` group, only that group is masked.
"""

import re

import pandas as pd

from softabsa.app.ingestion.name_masking import (
    LIKELY_NAME_PREFILTER_PATTERN,
    NAME_PREFILTER_PATTERN,
    mask_likely_names,
    mask_names,
)
from softabsa.app.readers.columns import contains_pattern, rewrite_matching_texts

# E-mail addresses, including obfuscated ones such as "ama at gmail dot com".
EMAIL_PREFILTER_PATTERN = (
    r"(?i:[@＠]|gmail|yahoo| at (?:[a-z ]{0,3}mail|outlook|icloud)| dot |[(\[]at[)\]])"
)

_MAIL_PROVIDER = r"(?:g ?e?mail|y?mail|yahoo|hotmail|outlook|icloud)"
_DOT = r"(?: ?[.,] ?| dot | ?[(\[]dot[)\]] ?)"
_TLD = rf"(?:{_DOT}(?:com?|org|net|edu|gov|gh|ng|uk)\b)"

_EMAIL_PATTERN = re.compile(
    r"(?<![\w.+%-])(?P<user>[\w.+%-]+)(?:[@＠][\w-]+(?:\.[\w-]+)*\.[a-z]{2,}"
    rf"| ?(?:[@＠]|[(\[]at[)\]]) ?(?:[\w-]+{_TLD}+|{_MAIL_PROVIDER}(?:com)?\b)"
    rf"| at (?:{_MAIL_PROVIDER}|[\w-]+(?= dot )){_TLD}+|(?:gmail|yahoo)\.com\b)",
    re.IGNORECASE,
)
# The next five constants distinguish an e-mail address from an @-mention: "well done @adom.gh".
_MENTION_PATTERN = re.compile(rf"(?: [@＠]|(?<=\.)[@＠])(?!{_MAIL_PROVIDER})\w", re.IGNORECASE)
_SPACED_AT_SIGN_PATTERN = re.compile(rf" ?[@＠] (?!{_MAIL_PROVIDER})", re.IGNORECASE)
_USER_NAME_PATTERN = re.compile(r"[^\W\d]\w*[._\d]\w|[^\W\d]\d")
_WORDS_BEFORE_MENTION = {
    "thanks",
    "thank",
    "you",
    "done",
    "kudos",
    "job",
    "work",
    "dear",
    "please",
    "to",
}
_EMAIL_LABEL_PATTERN = re.compile(r"mail(?: address)?(?: is|:)+ ?$", re.IGNORECASE)

# PINs, one-time codes, passwords and transaction references.
_SECRET_WORD = r"m?[ -]?pins?|otps?|pass ?(?:code|word|key)|pwd|codes?|token|cvv|cvc|secret|voucher"
_REFERENCE_WORD = (
    r"transactions?|trans|txn?|trx|trxn|ref|reference|receipt|utr|rrn|session|ticket|complaint|case"
    r"|request|order"
)
CODE_PREFILTER_PATTERN = (
    rf"(?is:\b(?:{_SECRET_WORD}|{_REFERENCE_WORD}).*(?:\d.?\d.?\d|[a-z]\S?\d|\d\S?[a-z]|\[)"
    rf"|\d.?\d.?\d.*\b(?:{_SECRET_WORD})|[a-z\d]{{6}} ?confirmed)"
    r"|(?i:pass? ?(?:word|code)|pwd|otp|user ?name|code)(?s:.*)(?:\d|[@#$_]|[a-z][A-Z])"
    r"|[A-Z]\d|\d[A-Z]|[A-Z]\[number"
).replace(r"\d", r"\pN")  # RE2's \d is only 0 to 9

_MONEY_UNIT = (
    r"gh[sc₵¢]?|cedis?|ngn|naira|etb|birr|usd|dollars?|gbp|pounds?|inr|rs|rupees?|kes|kshs?"
)
# Units that mark the preceding number as a quantity.
_UNIT = rf"{_MONEY_UNIT}|times|x|digits?|seconds?|secs?|minutes?|mins?|hours?|hrs?|days?|years?|k"
# The digits of a code, contiguous or in groups, that are not part of an amount, date or duration.
_CODE_DIGITS = (
    r"(?<![\w*#₵¢₦$£€₹])(?<!\d[.,:/-])"
    r"(?P<secret>\d{4,8}(?: (?:\d{4}|\[phone\])){2,}|\d{4,8}|\d{3}[ -]\d{3}"
    r"|\d(?:[ -]\d){3,5}|\d\d(?: \d\d){1,2})"
    rf"(?![\w*#%]|[.,:/-]\d| ?(?:{_UNIT})\b)"
)
# Matches the word before a public code, such as an error code, USSD code or sort code.
_PUBLIC_CODE_PREFIX_PATTERN = re.compile(
    r"(?:error|err|status|response|ussd|short|sort|country|dial|swift|branch|bank|qr|promo|version)"
    r"[ :_-]*$",
    re.IGNORECASE,
)
# "my PIN is 4410"
_CODE_AFTER_KEYWORD_PATTERN = re.compile(
    rf"\b(?:{_SECRET_WORD})(?: ?(?:number|no\b\.?))?(?:,? (?:which|that|it))?"
    r"(?: (?:is|was|as|to|of))?"
    rf"""[ :=("'“-]{{0,4}}{_CODE_DIGITS}""",
    re.IGNORECASE,
)
# "the otp they sent was 662 019"
_CODE_NEAR_KEYWORD_PATTERN = re.compile(
    rf"\b(?:{_SECRET_WORD})(?:,? (?!error|dial|call|from|by|{_MONEY_UNIT})[a-z']+){{1,6}}?"
    rf"[ :,(\"'“]{{1,3}}{_CODE_DIGITS}",
    re.IGNORECASE,
)
# "550132 is your login code"
_CODE_BEFORE_KEYWORD_PATTERN = re.compile(
    rf"""{_CODE_DIGITS}["'”)]? (?:is|was|as) (?:your|my|the|an?) (?:[\w-]+ ){{0,3}}"""
    rf"(?:{_SECRET_WORD})\b",
    re.IGNORECASE,
)
# "changed my PIN from 1234 to 4321"
_PIN_CHANGE_PATTERN = re.compile(
    r"\b(?:m?pin|passcode|password) from (?:\d{4,6} to )?(?P<secret>\d{4,6})\b", re.IGNORECASE
)
_CVV_PATTERN = re.compile(r"\bcv[vc]2?(?: is)?[ :=-]{0,3}(?P<secret>\d{3})\b", re.IGNORECASE)
# "password: Accra#99" or "password abc@123". `_is_password` checks the candidate.
_PASSWORD_PATTERN = re.compile(
    r"\b(?:pass? ?word|passcode|pwd|otp|user ?name|(?:verification|activation|reset|login) code)"
    r"(?P<link>(?: (?:which|that|i|you|they|sent|gave|me|use[ds]?|set|chose|now|still|think)){0,4}"
    r"(?: is| was| be| ?[:=])+| to| as| like|,| -|)"
    r"""(?: |(?<=[:=-]))["'“(]?(?P<secret>[^\s\["'”]{5,}(?<![.,;)?]))""",
    re.IGNORECASE,
)
_YEAR_OR_ROUND_NUMBER_PATTERN = re.compile(r"(?:19|20)\d\d|[1-9]\d*00")

# `mask_numbers` runs first, so a reference may already contain "[number]" or "[phone]".
_REFERENCE_TOKEN = (
    r"(?=[a-z._/|-]{0,20}[\d\[])(?:[a-z\d]|\[(?:number|phone)\]|[._/|-](?=\d|\[|[a-z]+\d))+"
)
# "ref no. 771203". The `label` group is a word such as "id" or "no" after the keyword.
_LABELLED_REFERENCE_PATTERN = re.compile(
    rf"\b(?:{_REFERENCE_WORD})(?P<label>[ ._]{{0,2}}(?:id|no|number|num|code|ref|reference)\b)?"
    r"(?: is| was)?(?P<colon>[ .]?[:#=-]+)?[ .(]{0,2}"
    rf"(?P<secret>(?<![a-z]){_REFERENCE_TOKEN})(?! ?(?:{_UNIT})\b)",
    re.IGNORECASE,
)
# "RB41K9TT2M Confirmed", at the start of a mobile-money receipt.
_CONFIRMATION_CODE_PATTERN = re.compile(
    r"\b(?P<secret>(?=[A-Z]*\d)(?=\d*[A-Z])[A-Z\d]{6,}) ?(?i:confirmed)"
)
# A reference without a keyword: "MP250102.1101.B20017", or ten or more capitals and digits.
_UNLABELLED_REFERENCE_PATTERN = re.compile(
    r"(?<![\w/=.-])(?P<secret>[A-Z]{2}(?:\d{6}\.\d{4}|\[number\])\.[A-Z]\d{5}|[A-Z\d]{10,})\b"
)
_QUANTITY_PATTERN = re.compile(
    rf"(?:{_MONEY_UNIT}|n)?[\d.,]+(?:{_UNIT}|[ap]m)?|\d\d?[./-]\d\d?[./-]\d{{2,4}}", re.IGNORECASE
)

# Phone, account, card and national id numbers.
NUMBER_PREFILTER_PATTERN = r"(?i:\p{Nd}(?:[^a-np-wyz]*\p{Nd}){4})"

# Characters that users type between groups of digits.
_SEPARATOR = r"[^\S\n]|[-._/()\u2010-\u2015\u2212\u200b\u202a-\u202e]"
_NUMBER_START = r"(?<!\d)(?<!\d[-./])"
_NUMBER_END = r"(?![-./]?\d)"
_DAY = r"(?:[0-2]?\d|3[01])"
_YEAR = r"(?:19|20)\d\d"
_CURRENCY = (
    r"(?:[₵¢₦$£€₹]|(?<![a-z])(?:gh[sc₵¢]?|cedis?|ngn|naira|etb|birr|usd|dollars?|gbp|pounds|eur"
    r"|euros?|inr|rs|rupees|kes|ksh)(?![a-z]))"
)
_AMOUNT = r"[1-9](?:\d{0,2}(?:[ .,]\d{3}){1,3}|\d{0,8}|\d{0,3}0{6,9})(?:[.,]\d\d?)?"

# Ghana's national id number: "GHA-123456789-0".
_GHANA_CARD_PATTERN = re.compile(
    rf"(?<![a-z])GHA(?:(?:{_SEPARATOR}|:){{0,3}}\d){{8,10}}\d*", re.IGNORECASE
)
_DATE_OR_TIME_PATTERN = re.compile(
    rf"{_NUMBER_START}(?:{_DAY}([-./]){_DAY}\1(?:{_YEAR}|\d\d)|{_YEAR}([-./]){_DAY}\2{_DAY})"
    rf"(?:-{_DAY}[./]{_DAY}[./]\d{{2,4}})?{_NUMBER_END}"
    rf"|(?<!\d)(?<!\d[- ]){_DAY} {_DAY} {_YEAR}(?!\d)|(?<!\d)[0-2]?\d:[0-5]\d(?::\d\d)?(?!\d)"
)
# A number with Ghana's or Nigeria's country code (233, 234), or with a leading 0, also typed as O.
_PHONE_PATTERN = re.compile(
    rf"(?:\(?(?:\+ ?|(?<!\d)(?:00)?)23[34](?:(?:{_SEPARATOR}){{0,3}}\d){{9}}"
    rf"|\(?(?:(?<!\d)(?<!\d[.,])0|\bo) ?[2-9](?:(?:{_SEPARATOR}|,){{0,3}}[\do]){{7}}"
    rf"(?:{_SEPARATOR}){{0,3}}\d)"
    r"\d{0,2}(?!\d)",
    re.IGNORECASE,
)
_AMOUNT_OR_VERSION_PATTERN = re.compile(
    rf"{_CURRENCY}\.? ?{_AMOUNT}(?![-.]?\d)"
    rf"|(?<!\d)(?<!\d[-. ]){_AMOUNT} ?{_CURRENCY}(?!\.? ?[1-9])"
    rf"|(?<!\d)(?<!\d[-. ])(?!\d{{7}}){_AMOUNT} ?{_CURRENCY}(?= \d{{8}})"
    rf"|{_NUMBER_START}(?:[1-9]\d{{0,2}}(?:,\d{{2,3}})*,\d{{3}}(?:\.\d\d?)?|[1-9]\d{{0,8}}\.\d\d?"
    rf"|[1-9]\d{{0,2}}(?:[ .]\d{{3}})?(?:[ .]000)+(?! \d{{3}})|\d\d?\.\d\d?(?:\.\d{{1,8}}){{1,3}}"
    rf"|{_YEAR}[01]\d[0-3]\d){_NUMBER_END}|\b(?:version|build|v)[ .:]{{0,2}}\d{{1,10}}(?:\.\d+)*\b",
    re.IGNORECASE,
)
# "acct no. 654321"
_LABELLED_NUMBER_PATTERN = re.compile(
    r"\b(?:account|acc?t?|a/c|card|phone|momo|wallet)[ .]{0,2}(?:number|num|no|#)"
    rf"(?: is)?[ .:#-]{{0,3}}(?P<secret>\d(?:(?:{_SEPARATOR})?\d){{4,}})",
    re.IGNORECASE,
)
# Without the word "number", a short or round number after "account" is treated as an amount.
_SHORT_ACCOUNT_NUMBER_PATTERN = re.compile(
    rf"\b(?:account|acc?t|acc|a/c)[ .:#-]{{0,3}}(?P<secret>\d{{6,7}})"
    rf"(?<!00)(?!(?:{_SEPARATOR}){{0,3}}\d)",
    re.IGNORECASE,
)
# A number that the author partly hid: "4111 **** **** 1234".
_PARTLY_MASKED_NUMBER_PATTERN = re.compile(
    r"(?<!\d)\d{3,6}(?:[ -]?[*x•]){3,12}[ -]?\d{2,4}(?!\d)", re.IGNORECASE
)
_CONTIGUOUS_NUMBER_PATTERN = re.compile(r"\+?\d{10,}(?:-\d+)*")
_LONG_NUMBER_PATTERN = re.compile(rf"\+?\d(?:(?:{_SEPARATOR}){{0,3}}\d){{7,}}")
_ROUND_AMOUNT_OR_YEAR_PATTERN = re.compile(rf"[1-9]\d{{0,5}}0|[1-9]\d{{0,2}}0{{4,}}|{_YEAR}")

# Identity documents, dates of birth and addresses.
_DOCUMENT_WORD = (
    r"passport|voters?|voter['’]s|licen[cs]e|ssnit|nhis|tin|nin|bvn|nia|ghana ?card|id|identity"
)
_BIRTH_WORD = r"d\.?o\.?b|birth|birthday|birthdate|born"
_ADDRESS_WORD = r"gps|ghana ?post|address|box|house|hse|h/no|plot"
IDENTITY_PREFILTER_PATTERN = (
    rf"(?is:\b(?:{_DOCUMENT_WORD}|{_BIRTH_WORD}|{_ADDRESS_WORD}|exp).*\pN|[a-z]\pN?[ -]*\pN{{3}})"
)

# "passport no. G1234567", "my voter ID is 1234567"
_DOCUMENT_NUMBER_PATTERN = re.compile(
    rf"\b(?:{_DOCUMENT_WORD})(?:[ .,:#(-]+(?:card|id|number|num|no|is|was|which|be)){{0,4}}"
    r"[ .,:#(-]*"
    r"\b(?P<secret>(?:[a-z]{1,4}[ /-]?)?\d{5,}(?:[/-]?[a-z\d])*)"
    rf"(?![.,]\d| ?(?:{_UNIT})\b)\b",
    re.IGNORECASE,
)
# A Ghanaian passport's number, which needs no keyword.
_PASSPORT_PATTERN = re.compile(r"\b(?P<secret>[GH]\d{7})\b")
# "card exp 08/27", "account ending in 7731"
_CARD_DETAIL_PATTERN = re.compile(
    r"\b(?:(?:exp|expiry)(?: date)?(?: is)?[ .:]*(?=[01]\d/\d\d)|end(?:ing|s)(?: in| with)? "
    rf"(?!{_YEAR}))(?P<secret>\d\d/\d\d(?:\d\d)?|\d{{4}})(?![\w/]| ?(?:{_UNIT})\b)",
    re.IGNORECASE,
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_ORDINAL_DAY = rf"{_DAY}(?:st|nd|rd|th)?"
_DATE = (
    rf"{_DAY}[-./ ]{_DAY}[-./ ](?:{_YEAR}|\d\d)|{_YEAR}[-./ ]?{_DAY}[-./ ]?{_DAY}"
    rf"|(?:{_ORDINAL_DAY}(?: of)?[-/ ]?{_MONTH}|{_MONTH} {_ORDINAL_DAY})"
    rf"(?:[-/, ]+{_YEAR}|[-/]\d\d)?"
)
_BIRTH_DATE_PATTERN = re.compile(
    rf"\b(?:{_BIRTH_WORD})\b(?:[ .,:(-]+(?!since|today|yesterday)[a-z']+){{0,5}}?[ .,:=(-]*"
    rf"(?P<secret>(?:{_DATE})(?: (?:instead of|not|to) (?:{_DATE}))?)(?<!\.)(?!\w)",
    re.IGNORECASE,
)
# A GhanaPost address is a region letter, a district character and two numbers: "GA-183-8164".
# Without hyphens or a keyword it must be in capitals, since "an 100 2000" is ordinary text.
_GHANA_POST_PATTERN = re.compile(
    r"(?<![\w-])(?P<secret>(?i:[a-z][a-z\d] ?- ?)\d{3,5} ?- ?\d{3,4}"
    r"|(?!GH|RS|NO|TO|OF)[A-Z]{2}[ -]?\d{3,4}[ -]?\d{4})(?![\w-])"
)
_LABELLED_ADDRESS_PATTERN = re.compile(
    r"\b(?:(?:gps|ghana ?post|address)(?: code| is| was)*[ .,:(-]*(?=[a-z][a-z\d][ -]?\d{3})"
    r"|(?:p\.? ?o\.? ?box|(?:house|hse|plot) ?(?:number|no)|h/no)(?: is)?[ .:#]*)"
    r"(?P<secret>(?:[a-z]{1,3}[ .-]?)?\d+(?:[/-][a-z]?\d+| \d{3,4})*[a-z]?)\b",
    re.IGNORECASE,
)

# A cheaper first filter, which matches every text that any of the masking functions could change.
_COMBINED_PREFILTER_PATTERN = (
    rf"\p{{Nd}}|[#$_]|[a-z][A-Z]|(?i:name|called)|{EMAIL_PREFILTER_PATTERN}"
    rf"|{LIKELY_NAME_PREFILTER_PATTERN}"
)


def mask_emails(text: str) -> str:
    """Replace e-mail addresses in `text` with "[email]"."""
    return _EMAIL_PATTERN.sub(lambda match: match[0] if _is_mention(match) else "[email]", text)


def _is_mention(match: re.Match[str]) -> bool:
    """Return whether a `match` of `_EMAIL_PATTERN` is a word followed by an @-mention."""
    text, user, at_sign_index = match.string, match["user"], match.end("user")
    preceding_text = text[max(0, match.start() - 20) : match.start()]
    if _USER_NAME_PATTERN.search(user) or _EMAIL_LABEL_PATTERN.search(preceding_text):
        return False
    is_greeting = user.lower() in _WORDS_BEFORE_MENTION
    is_spaced_mention = is_greeting and _SPACED_AT_SIGN_PATTERN.match(text, at_sign_index)
    return bool(is_spaced_mention or _MENTION_PATTERN.match(text, at_sign_index))


def mask_codes(text: str) -> str:
    """Replace PINs, one-time codes, passwords and references in `text` with "[code]"."""
    # A match is masked if `is_secret(match)` is true. `bool` accepts every match.
    for pattern, is_secret in (
        (_LABELLED_REFERENCE_PATTERN, _is_reference),
        (
            _CONFIRMATION_CODE_PATTERN,
            lambda match: not _QUANTITY_PATTERN.fullmatch(match["secret"]),
        ),
        (_UNLABELLED_REFERENCE_PATTERN, _is_alphanumeric_code),
        (_PIN_CHANGE_PATTERN, bool),  # the first pass masks the new PIN
        (_PIN_CHANGE_PATTERN, bool),  # the second pass masks the old PIN
        (_CODE_AFTER_KEYWORD_PATTERN, _is_private_code),
        (
            _CODE_NEAR_KEYWORD_PATTERN,
            lambda match: (
                _is_private_code(match)
                and not _YEAR_OR_ROUND_NUMBER_PATTERN.fullmatch(match["secret"])
            ),
        ),
        (_CODE_BEFORE_KEYWORD_PATTERN, lambda match: "error" not in match[0].lower()),
        (_CVV_PATTERN, bool),
        (_PASSWORD_PATTERN, _is_password),
    ):
        for match in reversed(list(filter(is_secret, pattern.finditer(text)))):
            text = _replace_secret(text, match, "[code]")
    return text


def _replace_secret(text: str, match: re.Match[str], placeholder: str) -> str:
    return text[: match.start("secret")] + placeholder + text[match.end("secret") :]


def _is_private_code(match: re.Match[str]) -> bool:
    preceding_text = match.string[max(0, match.start() - 12) : match.start()]
    return not _PUBLIC_CODE_PREFIX_PATTERN.search(preceding_text)


def _is_password(match: re.Match[str]) -> bool:
    """Return whether the `secret` group is camel case, or has a letter and a digit or symbol."""
    token = match["secret"]
    if re.match(rf"(?i)\d+-?(?:digit|char|{_UNIT}|st|nd|rd|th)|\w+[./]+[a-z]", token):
        return False
    if match["link"] and re.fullmatch(r"(?:[A-Z]?[a-z]{2,})(?:[A-Z][a-z]+)+!*", token):
        return True
    return bool(re.search(r"(?i)[a-z]", token) and re.search(r"\d|\w[@#$_]|[@#$]\w", token))


def _is_reference(match: re.Match[str]) -> bool:
    """Return whether the `secret` group of `match` is a transaction reference, not a quantity.

    Plain digits after a word such as "transaction" are an amount, unless they are labelled as an
    id.
    """
    token = match["secret"]
    if re.fullmatch(r"\[\w+\]", token) or len(token) < 5:
        return False
    if token.isdecimal():
        has_id_context = match[0].lower().startswith(("ref", "utr", "rrn")) or match["colon"]
        return bool(
            match["label"]
            or (has_id_context and not _YEAR_OR_ROUND_NUMBER_PATTERN.fullmatch(token))
        )
    is_id_like = match["label"] or len(re.findall(r"\d|\[", token)) > 3 or "[" in token
    return bool(is_id_like) and not _QUANTITY_PATTERN.fullmatch(token)


def _is_alphanumeric_code(match: re.Match[str]) -> bool:
    """Return whether the token mixes letters and digits, unlike a word, amount or phone model."""
    token = match["secret"]
    n_character_runs = len(re.findall(r"\d+|\D+", token))
    has_long_number = n_character_runs > 1 and re.search(r"\d{6}", token)
    return bool(n_character_runs > 2 or has_long_number) and not _QUANTITY_PATTERN.fullmatch(token)


def mask_numbers(text: str) -> str:
    """Replace identifying numbers in `text` with "[ghana card]", "[phone]" or "[number]"."""
    text = _GHANA_CARD_PATTERN.sub("[ghana card]", text)
    replacements: list[tuple[int, int, str]] = []
    # Each match is overwritten with NULs, so that later, broader patterns cannot match it again.
    # A pattern whose placeholder is None protects its matches from masking.
    unmatched_text = text
    for pattern, placeholder in (
        (_DATE_OR_TIME_PATTERN, None),
        (_PHONE_PATTERN, "[phone]"),
        (_LABELLED_NUMBER_PATTERN, "[number]"),
        (_PARTLY_MASKED_NUMBER_PATTERN, "[number]"),
        (_AMOUNT_OR_VERSION_PATTERN, None),
        (_SHORT_ACCOUNT_NUMBER_PATTERN, "[number]"),
        (_CONTIGUOUS_NUMBER_PATTERN, "[number]"),
        (_LONG_NUMBER_PATTERN, "[number]"),
    ):
        for match in pattern.finditer(unmatched_text):
            start, end = match.span(pattern.groupindex.get("secret", 0))
            may_be_quantities = pattern in (_CONTIGUOUS_NUMBER_PATTERN, _LONG_NUMBER_PATTERN)
            if placeholder and not (may_be_quantities and _is_quantity_list(match[0])):
                replacements.append((start, end, placeholder))
            unmatched_text = unmatched_text[:start] + "\0" * (end - start) + unmatched_text[end:]
    for start, end, placeholder in sorted(replacements, reverse=True):
        text = text[:start] + placeholder + text[end:]
    return text


def _is_quantity_list(digits: str) -> bool:
    """Return whether `digits` is a list of quantities, and so identifies no one.

    That is: several groups with under 9 digits in total, a counting sequence ("1 2 3 4 5"), or only
    round amounts and years ("500 1000 2000").
    """
    groups = re.findall(r"\d+", digits)
    is_short = len(groups) > 1 and sum(map(len, groups)) < 9
    is_counting_sequence = "".join(groups) in "12345678910" and len(groups) > 4
    return (
        is_short
        or is_counting_sequence
        or all(_ROUND_AMOUNT_OR_YEAR_PATTERN.fullmatch(group) for group in groups)
    )


def mask_identity_details(text: str) -> str:
    """Replace document numbers, dates of birth and addresses in `text` with placeholders."""
    for pattern, placeholder in (
        (_BIRTH_DATE_PATTERN, "[date]"),
        (_DOCUMENT_NUMBER_PATTERN, "[number]"),
        (_PASSPORT_PATTERN, "[number]"),
        (_CARD_DETAIL_PATTERN, "[number]"),
        (_GHANA_POST_PATTERN, "[address]"),
        (_LABELLED_ADDRESS_PATTERN, "[address]"),
    ):
        for match in reversed(list(pattern.finditer(text))):
            text = _replace_secret(text, match, placeholder)
    return text


# (prefilter, masking function) pairs. Names are masked last, because an adjacent "[phone]" or
# "[code]" placeholder is evidence that a word is a name.
_MASKING_STEPS = (
    (EMAIL_PREFILTER_PATTERN, mask_emails),
    (NUMBER_PREFILTER_PATTERN, mask_numbers),
    (CODE_PREFILTER_PATTERN, mask_codes),
    (IDENTITY_PREFILTER_PATTERN, mask_identity_details),
    (NAME_PREFILTER_PATTERN, mask_names),
    (LIKELY_NAME_PREFILTER_PATTERN, mask_likely_names),
)


def mask_personal_data(text: str) -> str:
    """Replace addresses, identifying numbers, codes, birth dates and names with placeholders."""
    for _, mask in _MASKING_STEPS:
        text = mask(text)
    return text


def mask_column(texts: pd.Series) -> pd.Series:
    """Apply `mask_personal_data` to `texts`, using vectorised prefilters to skip most of them."""
    is_candidate = contains_pattern(texts, _COMBINED_PREFILTER_PATTERN)
    candidates = texts[is_candidate]
    for prefilter_pattern, mask in _MASKING_STEPS:
        candidates = rewrite_matching_texts(candidates, prefilter_pattern, mask)
    is_changed = candidates.ne(texts[is_candidate])
    if not is_changed.any():
        return texts
    masked_texts = texts.copy()
    masked_texts.iloc[is_candidate.nonzero()[0][is_changed]] = candidates[is_changed].array
    return masked_texts
