import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softabsa.app.ingestion.masking import mask_column, mask_personal_data
from softabsa.app.ingestion.name_masking import mask_author_name

IDENTIFIERS_BY_PLACEHOLDER = {
    "[phone]": [
        *("0244123456", "024 412 3456", "024-412-3456", "024.412.3456", "(024) 412 3456"),
        *("+233244123456", "+233 24 412 3456", "233244123456", "+233 (0) 24 412 3456"),
        *("00233244123456", "O244123456", "0 2 4 4 1 2 3 4 5 6", "024,412,3456", "02.44.12.34.56"),
        *("08031234567", "+234 803 123 4567", "0911 12 34 56", "024\xa0412\xa03456", "0200000000"),
    ],
    "[number]": [
        *("1441000123456", "1441 0001 2345 6", "12345678", "244123456", "０２４４１２３４５６"),
        *("4111 1111 1111 1111", "4111-1111-1111-1111", "4111 **** **** 1234", "411111xxxxxx1234"),
        *("+44 7700 900123", "1000123456789", "0012345678", "123456789-0", "1000 2345 6789"),
    ],
    "[ghana card]": ["GHA-123456789-0", "gha 123456789 0", "GHA1234567890", "GHA - 123456789 - 0"],
    "[email]": [
        *("ama@example.com", "Ama.Owusu+bank@mail.example.com.gh", "ama @ gmail . com"),
        *(
            "ama@gmail",
            "ama@gmailcom",
            "ama at gmail dot com",
            "ama(at)example.com",
            "ama77@yahoo .com",
        ),
    ],
}
NON_PERSONAL_TEXTS = [
    *("GHS 1,500.00", "GH₵2500", "1,000,000", "GHS 12345678", "25000000 naira", "GHS 1 250 000"),
    *("10000000", "1 000 000", "1234567.89", "500 1000 2000", "10,000, 8,000, 4,000", "1,00,000"),
    *("12/03/2024", "05-10-2021 10:30", "2024-03-01 08:15:00", "28.09.2025", "05 10 2021"),
    *("01/02/2024-05/02/2024", "2019-2024", "2021 2022 2023", "20240301", "24/7", "100/100"),
    *("5.0.13.8", "version 2.53.1", "v24.04.26", "build 2015539873", "*170#", "*920*123#"),
    *("see you @ noon. Come", "look at gmail", "53, 63, 27, 57, 12", "my account 50000 cedis"),
    *("my account 125750 naira", "my account 250000", "account 123456.78", "account 15525"),
]


@pytest.mark.parametrize(
    ("placeholder", "identifier"),
    [
        (placeholder, identifier)
        for placeholder in IDENTIFIERS_BY_PLACEHOLDER
        for identifier in IDENTIFIERS_BY_PLACEHOLDER[placeholder]
    ],
)
def test_mask_column_masks_identifiers(placeholder, identifier):
    texts = pd.Series([f"please use {identifier} thanks", f"please use {identifier}."])
    assert list(mask_column(texts)) == [
        f"please use {placeholder} thanks",
        f"please use {placeholder}.",
    ]


@pytest.mark.parametrize("fragment", NON_PERSONAL_TEXTS)
def test_mask_personal_data_keeps_amounts_dates_and_versions(fragment):
    assert mask_personal_data(f"about {fragment} today") == f"about {fragment} today"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sent 500 0244123456", "sent 500 [phone]"),
        ("sent to 0244123456 50 cedis", "sent to [phone] 50 cedis"),
        ("to 0244123456 on 12/03/2024", "to [phone] on 12/03/2024"),
        ("0244123456/0201234567", "[phone]/[phone]"),
        ("me0244123456ok", "me[phone]ok"),
        ("my account 1234567", "my account [number]"),
        ("acct 123456 blocked", "acct [number] blocked"),
        ("sent 50 cedis 244123456", "sent 50 cedis [number]"),
        ("sent 1,500 cedis 244123456", "sent 1,500 cedis [number]"),
        ("acct no. 654321", "acct no. [number]"),
        ("account 1441000123456 GHS 50", "account [number] GHS 50"),
        ("account 123456789 GHS 50", "account [number] GHS 50"),
        ("GHS 50 1441000123456", "GHS 50 [number]"),
    ],
)
def test_mask_personal_data_separates_adjacent_numbers(text, expected):
    assert mask_personal_data(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("my PIN is 4410.", "my PIN is [code]."),
        ("the otp they sent was 662 019", "the otp they sent was [code]"),
        ("550132 is your login code", "[code] is your login code"),
        ("password: Accra#99, rejected", "password: [code], rejected"),
        ("Trans ID: MP250102.1101.B20017.", "Trans ID: [code]."),
        ("ref no. 771203 is pending", "ref no. [code] is pending"),
        (
            "RB41K9TT2M Confirmed. GHS5.00 sent to ESI  MANU 0240000001 on 5/1/24",
            "[code] Confirmed. GHS5.00 sent to [name] [phone] on 5/1/24",
        ),
        (
            "Payment received for GHS 9 from YAW ADU Current Balance: GHS 9",
            "Payment received for GHS 9 from [name] Current Balance: GHS 9",
        ),
        ("GHS 4 sent to 0240000001 - Esi on MTN", "GHS 4 sent to [phone] - [name] on MTN"),
        ("YAW ADU has sent you GHS 4", "[name] has sent you GHS 4"),
        ("Sender: Mr Adu Receiver: Esi Manu, GHS 4", "Sender: Mr [name] Receiver: [name], GHS 4"),
        ("My name is Dr. Esi Manu and I am tired", "My name is Dr. [name] and I am tired"),
        ("my name is yaw adu pls help", "my name is [name] pls help"),
        ("I'm Kwaku Manu, help", "I'm [name], help"),
        ("Hello am Naomi Quenby I cannot pay", "Hello am [name] I cannot pay"),
        ("i am zorblat quenby and i cannot pay", "i am [name] and i cannot pay"),
        ("i am john smith app is bad", "i am [name] app is bad"),
        ("account name GRACE QUENBY, thanks", "account name [name], thanks"),
        ("Fix it.\nRegards,\nZorblat Quenby", "Fix it.\nRegards,\n[name]"),
        ("Call Zorblat Quenby on 0240000001", "Call [name] on [phone]"),
        ("0240000001 zorblat quenby", "[phone] [name]"),
        ("kofi mensah", "[name]"),
        ("Selorm at the branch and Mr. Quenby", "[name] at the branch and Mr. [name]"),
        ("at GA-183-8164, gps ak0395028", "at [address], gps [address]"),
        ("house no. B123/4, P.O. Box KN 1234", "house no. [address], P.O. Box [address]"),
        ("passport g7654321 or G1234567", "passport [number] or [number]"),
        ("my voter ID is 1234567", "my voter ID is [number]"),
        ("DOB: 5th May 1988, born on 12/03/1990.", "DOB: [date], born on [date]."),
        ("password abc@123 fails", "password [code] fails"),
        ("my password is Quen@home", "my password is [code]"),
        ("I AM MOHAMMED QUENBY. name Zed Quenby", "I AM [name]. name [name]"),
        ("card ending in 7001, exp 01/29", "card ending in [number], exp [number]"),
        ("write to esi.manu @bank.com", "write to [email]"),
    ],
)
def test_mask_column_masks_codes_and_names_idempotently(text, expected):
    assert list(mask_column(pd.Series([text, expected]))) == [expected, expected]


@pytest.mark.parametrize(
    "text",
    [
        *("well done @adom.gh", "thanks @ adom.com", "My name is misspelled", "my name is wrong"),
        *("error code 4003", "the same pin since 2021", "the OTP took 3000 seconds"),
        *("a transaction of 25000 failed", "I sent GHS 5 to Absa Bank", "I am Very Happy"),
        *("SENT GHS 5 TO MY ACCOUNT", "on my SM-A057F", "I lost 100000CEDIS"),
        *("Am Very Happy with it", "i am realy dissapointed", "I sincerely hope so"),
        *("With Patience it works", "password 3times", "password/pin reset", "since 12/03/2024"),
        *("Nyame nhyira mo", "Aseda nka Nyame", "Nice Paa", "slow kakra"),
    ],
)
def test_mask_personal_data_keeps_text_that_resembles_personal_data(text):
    assert mask_personal_data(text) == text


@pytest.mark.parametrize(
    ("author", "text", "expected"),
    [
        ("Zorblat K. Quenby", "quenby zorblat", "[name]"),
        ("zorblat quenby77", "Bad app. ZorblatQuenby", "Bad app. [name]"),
        ("Prince Baker", "Slow app, says Prince", "Slow app, says [name]"),
        ("Long Baker", "a long wait for a baker", "a long wait for a baker"),
        ("Good Music", "Good", "Good"),
        ("Hope Mensah", "Hope you fix it. I HOPE SO", "Hope you fix it. I HOPE SO"),
        ("Hope Mensah", "Hope you fix it. Hope", "Hope you fix it. [name]"),
        ("A Google user", "a google user cannot log in", "a google user cannot log in"),
        ("Name Quenby", "[name] Quenby", "[name] [name]"),
    ],
)
def test_mask_author_name_masks_name_but_not_ordinary_words(author, text, expected):
    assert mask_author_name(text, author) == expected


TEXT_FRAGMENTS = st.sampled_from(
    [
        *("024", "4", "123", "56", "00", " ", "-", ".", ",", "@", "ama", "GHS", "/"),
        *("pin ", "ref ", "sent to ", "my name is ", "ESI ", "Q7", "I am Esi Manu"),
        *("password ", "born ", "id ", "am ", "Quenby ", "kofi ", "thanks ", "GA-", "gps ", "#"),
    ]
)


@given(st.lists(st.lists(TEXT_FRAGMENTS, max_size=14).map("".join), min_size=1, max_size=20))
def test_mask_column_equals_mask_personal_data(texts):
    assert list(mask_column(pd.Series(texts))) == [mask_personal_data(text) for text in texts]
