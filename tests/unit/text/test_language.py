import pytest
from hypothesis import given
from hypothesis import strategies as st

from softabsa.named.fine_tuned_encoder import load_bundled_encoder
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import normalise_text, split_clauses
from softabsa.text.language import LanguageChecker, load_language_identifier


@pytest.fixture(scope="module")
def check_review():
    """Return a function from a review to (language code, whether each clause is readable)."""
    checker = LanguageChecker(["en"], load_bundled_encoder().vocabulary, Taxonomy.load().terms)
    return lambda review: checker.check_clauses(
        [normalise_text(clause) for clause in split_clauses(review)]
    )


@pytest.mark.parametrize(
    "review",
    [
        "exellent",
        "e dey give me wahala",
        "chale the charges dey too much koraa",
        "Medaase, good app",
        "app no y3 slow paa",
        "e no dey work, mepa wo kyew fix am",
        "this app is useless, me sika no ayera na obiara mmua me",
        "it took 3days and 3hrs to get my money",
        "veryy niiice",
        "fantastik aplication",
        "i cant loggin sinse the updat, plz fixx",
        "una wan make pikin suffer, dis app don yeye finish",
        "Chukwuemeka Nwachukwu says this is the best app",
    ],
)
def test_check_clauses_accepts_english_and_pidgin_with_typos_and_twi_words(check_review, review):
    assert check_review(review) == ("en", [True])


@pytest.mark.parametrize(
    ("review", "language"),
    [
        ("mepɛ sika no ntɛm", "ak"),
        ("me p3 s3 me yi me sika nanso 3ny3 yie", "ak"),
        ("app no nyɛ fast", "ak"),  # "app is not fast": the English words alone are positive
        ("application nulle", "fr"),
        ("impossible de faire une transaction", "fr"),
        ("app mbaya sana", "sw"),
        ("ምርጥ App ነው።", "am"),
        ("mfa me nsuo no mma awurade", "ak"),
        ("mera refund abhi tak wapas nahi mila", "hi"),
        ("मेरा भुगतान तीन दिन से अटका हुआ है", "hi"),
        ("التطبيق بطيء ولا يفتح", "ar"),
        ("после обновления я не могу войти в свой личный кабинет", "ru"),
        ("no puedo entrar en mi cuenta desde ayer", "es"),
        ("seit gestern kann ich keine überweisung mehr ausführen", "de"),
        ("ina son wannan manhaja domin tana da sauki", "ha"),
    ],
)
def test_check_clauses_identifies_and_rejects_other_languages(check_review, review, language):
    assert check_review(review) == (language, [False])


def test_check_clauses_accepts_only_english_clauses_of_mixed_review(check_review):
    assert check_review("I sent the money yesterday but sika no nkɔɔ hɔ") == ("en", [True, False])


@pytest.mark.parametrize("review", ["xkqzj vvbnm qwrtp zzxcv hjklm pqwxz", "Zorvath Quenbek"])
def test_check_clauses_returns_no_language_for_non_words(check_review, review):
    assert check_review(review) == (None, [False])


@pytest.mark.parametrize("review", ["I cannot log in", "a labyrinthine menu", "mepɛ sika no ntɛm"])
def test_check_clauses_does_not_load_identifier_for_plain_english_or_twi(check_review, review):
    cache_info_before = load_language_identifier.cache_info()
    check_review(review)
    assert load_language_identifier.cache_info() == cache_info_before


def test_check_clauses_accepts_emoji_without_language(check_review):
    assert check_review("👍👍") == (None, [True])


def test_check_clauses_accepts_configured_language():
    checker = LanguageChecker(["en", "fr"], [])
    assert checker.check_clauses(["je n'arrive pas à ouvrir mon compte"]) == ("fr", [True])


def test_check_clauses_identifies_configured_language_without_marker_words():
    checker = LanguageChecker(["en", "de"], [])
    assert checker.check_clauses(["ich kann mich nicht anmelden"]) == ("de", [True])


@given(st.text())
def test_check_clauses_returns_one_flag_per_clause(check_review, review):
    assert len(check_review(review).is_readable) == len(split_clauses(review))
