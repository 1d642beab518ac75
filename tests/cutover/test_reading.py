import csv
import io
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallyhook.operations.imports.problems import Problems
from tallyhook.operations.imports.rows import read_rows
from tallyhook.operations.imports.sheet import Sheet
from tallyhook_shared.errors import Refused

SAMPLE = Path(__file__).with_name("orders.csv").read_text(encoding="utf-8")
HEADER = "order_no,user_id,direction,amount,status\n"


def read(content, encoding="utf-8"):
    content = content if isinstance(content, bytes) else content.encode(encoding)
    problems = Problems()
    rows = list(read_rows(Sheet(io.TextIOWrapper(io.BytesIO(content), encoding)), "production", problems))
    problems.refuse_if_any()
    return [row._replace(row=0) for row in rows]


def refusal(content):
    with pytest.raises(Refused) as raised:
        read(content)
    return raised.value.message


def with_amounts(*amounts, delimiter=","):
    text = io.StringIO()
    rows = [HEADER.strip().split(","), *([f"A-{n}", "u", "IN", amount, "SUCCESS"] for n, amount in enumerate(amounts))]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def test_ids_and_amounts_are_read_exactly():
    assert [(row.user_id, row.amount, row.currency) for row in read(SAMPLE)[2:]] == [
        ("zoë", 40, "USDT"),
        ("1234567890123456789", Decimal("0.00000001"), "BTC"),
        ("007", 12000, "USDT"),
    ]


SAVED_AS = {
    "byte-order mark": "\ufeff" + SAMPLE,
    "byte-order mark before a quote": '\ufeff"order_no"' + SAMPLE.removeprefix("order_no"),
    "semicolons and decimal commas": SAMPLE.replace(",", ";").replace(".", ","),
    "tabs": SAMPLE.replace(",", "\t"),
    "Windows line ends": SAMPLE.replace("\n", "\r\n"),
    "old Mac line ends": SAMPLE.replace("\n", "\r"),
    "a title": 'sep=,\n"Orders; by status, amount"\n,,,\n' + SAMPLE,
    "an exponent that lost nothing": SAMPLE.replace("0.00000001", "1E-08"),
    "text kept by a formula": SAMPLE.replace("DP-1003", '="DP-1003"'),
    "empty rows": SAMPLE.replace("\n", "\n\n , ,,\n"),
    "spaces": SAMPLE.replace(",", " , "),
    "words": SAMPLE.replace("order_no,user_id", " Order  No ,UserID").replace("PARTNER_TO_", "Partner to "),
    "the platform's word for pending": SAMPLE.replace("PENDING", "processing"),
    "another column": SAMPLE.replace("\n", ',"note,\n""two"" lines"\n').replace('"note,\n""two"" lines"', "note", 1),
    "trailing commas": SAMPLE.replace("\n", ",,\n"),
    "a repeated header": SAMPLE.replace("DP-1003", SAMPLE.partition("\n")[0] + "\nDP-1003"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(form):
    assert read(SAVED_AS[form]) == read(SAMPLE)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "gb18030"])
def test_another_encoding_is_read_when_named_and_never_guessed(encoding):
    assert read(SAMPLE, encoding) == read(SAMPLE)
    assert "--encoding" in refusal(SAMPLE.encode(encoding))


def test_a_byte_that_is_not_text_refuses_the_file_however_late_it_comes():
    assert "is not utf-8 text" in refusal(with_amounts(*["1"] * 1000).encode() + b"B,zo\xeb,IN,1,SUCCESS\n")


@given(
    st.decimals("0.00000001", "99999999999", places=8),
    st.sampled_from([",.", ".,", " ,", "\u202f,", "'."]),
    st.sampled_from(",;\t"),
)
def test_grouped_digits_give_the_same_amount(amount, marks, delimiter):
    written = f"{amount:,f}".translate(str.maketrans(",.", marks))
    assert read(with_amounts(written, delimiter=delimiter))[0].amount == amount


@pytest.mark.parametrize(
    ("delimiter", "amounts", "first"),
    [
        (",", ["1.234"], "1.234"),
        (";", ["1.234", "2.5"], "1.234"),
        (";", ["0,125"], "0.125"),
        (";", ["1,2340"], "1.234"),
    ],
)
def test_three_decimals_are_read_where_they_can_mean_one_thing(delimiter, amounts, first):
    assert read(with_amounts(*amounts, delimiter=delimiter))[0].amount == Decimal(first)


@pytest.mark.parametrize(
    ("delimiter", "amounts"),
    [(",", ["1,234"]), (";", ["1,234", "2,5"]), (";", ["1.234"]), ("\t", ["1.234", "2,5"]), (",", ["1.234", "2,5"])],
)
def test_an_amount_that_reads_two_ways_is_refused(delimiter, amounts):
    assert f'row 2: amount "{amounts[0]}" is ambiguous' in refusal(with_amounts(*amounts, delimiter=delimiter))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1.2E+18,u,IN,5,SUCCESS", 'order_no "1.2E+18" was turned into scientific notation'),
        ('A,"1,23457E+18",IN,5,SUCCESS', 'user_id "1,23457E+18" was turned into scientific notation'),
        ("A,u\x1b[2J,IN,5,SUCCESS", 'user_id "u\\x1b[2J" holds the character U+001B'),
        (f"{'A' * 129},u,IN,5,SUCCESS", "is longer than 128 characters"),
        ("A,1001.0,IN,5,SUCCESS", 'user_id "1001.0" looks like a number with'),
        ('"1,234,567",u,IN,5,SUCCESS', 'order_no "1,234,567" looks like a number with'),
        ("A,'007,IN,5,SUCCESS", "looks like a number with"),
        ('A,u,IN,"+1,234",SUCCESS', 'amount "+1,234" is ambiguous'),
        ("A,,IN,5,SUCCESS", "user_id is empty"),
        ("A,u,IN,5", "status is empty"),
        ("A,u,UP,5,SUCCESS", 'direction "UP" must be one of IN, OUT'),
        ("A,u,IN,1.23E+04,SUCCESS", 'amount "1.23E+04" is in scientific notation'),
        ("A,u,IN,-5,SUCCESS", 'amount "-5" is negative'),
        ("A,u,IN,NaN,SUCCESS", 'amount "NaN" is not a plain number'),
        ("A,u,IN,1.234.5,SUCCESS", 'amount "1.234.5" is not a plain number'),
        (f"A,u,IN,0.{'1' * 19},SUCCESS", "18 decimals"),
        ("A,u,IN,0,SUCCESS", "amount is 0"),
        ("A,u,OUT,,PENDING", "amount is empty"),
        ("A,u,IN,25,5,SUCCESS", 'amount "25,5" is split by its comma'),
        ("A,u,IN,5,SUCCESS,more", "it has 6 cells, and the header has 5"),
        ("A,u,FUNDING_TO_PARTNER,5,REVERSED", "does not reverse Funding orders"),
    ],
)
def test_a_mistake_is_named_with_its_row_value_and_cause(row, cause):
    _, line = refusal(f"Orders\n{HEADER}\n{row}\n").split("\n")
    assert line.startswith("  row 4: ")
    assert cause in line


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no header"),
        ("Orders\norder_no,user_id,direction,sum,status\n", "row 2: the header has no column amount"),
        (HEADER.replace("\n", ",Amount\n"), "the column amount twice"),
        (HEADER + "x" * 70_000, "line 2 is longer than"),
        (HEADER.replace("\n", ",note\n") + 'A,u,IN,5,SUCCESS,"open\nB,u,IN,5,SUCCESS,\n', "row 2: a quote opens"),
        (HEADER + '"' + "A,u,IN,5,SUCCESS\n" * 10_000, "row 2: a quote opens"),
        ("order_no,user_id,direction,status,amount,note\nA,u,IN,SUCCESS,25,5,\n", "split by its comma"),
        (HEADER.replace("\n", ",environment\n") + "A,u,IN,5,SUCCESS,SIMULATED\n", "is not production"),
    ],
    ids=lambda value: value[:30],
)
def test_a_file_that_could_be_misread_is_refused(content, cause):
    assert cause in refusal(content)


def test_the_decimals_of_an_unquoted_amount_are_not_taken_for_its_currency():
    assert 'currency "50"' in refusal("order_no,user_id,direction,status,amount,currency\nA,u,IN,SUCCESS,25,50\n")


def test_many_mistakes_are_counted_and_the_first_are_shown():
    lines = refusal(with_amounts(*["x"] * 50)).split("\n")
    assert "50 problems" in lines[0]
    assert (len(lines), lines[-1]) == (22, "  and 30 more")


WIDE = "order_no,user_id,direction,amount,status,currency,transfer_all,environment\n"
NO_VALUES = ["NULL", "null", "\\N", "(null)", "<null>", "[NULL]", "None", "nan", "NA", "<NA>", "N/A", "undefined", "-"]
ERRORS = ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#WERT!", "#¡VALOR!", "#NV", "#N/D", "########", "Err:502", "NaN"]


@pytest.mark.parametrize("word", NO_VALUES)
def test_no_value_is_an_empty_cell_and_never_an_id_unless_it_is_marked_as_text(word):
    assert read(f"{WIDE}A,u,IN,5,SUCCESS,{word},{word},{word}\n") == read(f"{HEADER}A,u,IN,5,SUCCESS\n")
    assert read(f"{WIDE}A,u,OUT,{word},PENDING,USDT,true\n")[0].amount is None
    assert "row 2: amount is empty" in refusal(f"{HEADER}A,u,IN,{word},SUCCESS\n")
    message = refusal(f"{HEADER}{word},{word},IN,5,SUCCESS\n")
    assert f'row 2: order_no "{word}" stands for no value' in message
    assert f'row 2: user_id "{word}" stands for no value' in message
    assert read(f'{HEADER}A,="{word}",IN,5,SUCCESS\n')[0].user_id == word


@pytest.mark.parametrize("word", ERRORS)
def test_an_error_is_refused_in_every_column(word):
    lines = refusal(WIDE + ",".join([word] * 8)).split("\n")[1:]
    assert len(lines) == 8
    assert all(line.startswith("  row 2: ") and "the error of a formula" in line for line in lines)


def test_an_id_that_only_resembles_those_is_kept():
    ids = ["#1001", "#A1", "Nan", "na", "nullable", "none", "true", "-1"]
    assert [row.user_id for row in read(HEADER + "".join(f"A,{id},IN,5,SUCCESS\n" for id in ids))] == ids


@pytest.mark.parametrize("words", ["t f", "TRUE FALSE", "True False", "Y N", "1.0 0.0", "-1 0", "WAHR FALSCH", "是 否"])
def test_true_and_false_are_understood(words):
    rows = read(WIDE + "".join(f"A,u,OUT,5,SUCCESS,USDT,{word}\n" for word in words.split()))
    assert [row.transfer_all for row in rows] == [True, False]


def test_true_and_false_are_no_id_or_currency_and_another_word_is_no_flag():
    message = refusal(f"{WIDE}A,FALSE,OUT,5,SUCCESS,TRUE,maybe\n")
    for cause in ('user_id "FALSE" is a', 'currency "TRUE" is a', 'transfer_all "maybe" must be true or false'):
        assert cause in message
    for word in ("True", "false", "NONE"):
        assert f'currency "{word}" is no currency' in refusal(f"{WIDE}A,u,OUT,5,SUCCESS,{word}\n")
