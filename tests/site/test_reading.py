"""How the worksheet reads what is typed: numbers in a field, and an answer to be marked."""

SHEET = "learn/worksheet/"


def test_a_comma_is_read_only_where_it_has_one_meaning(browser):
    clear = {
        "1, 2": [[1, 2]],
        "0.5,0.25; 1,0.5": [[0.5, 0.25], [1, 0.5]],
        "0,1,0": [[0, 1, 0]],
        "1,-2": [[1, -2]],
        "[[1,2],[3,4]]": [[1, 2], [3, 4]],
        "1/2,1/4": [[0.5, 0.25]],
    }
    doubtful = ["0,35", "0,05; 0,10", "1 −0,5", "0,5, 0,25", "0,05,0,10", "[0,5 1]", "1,000.5"]
    browser.open(SHEET)
    read = browser.call("numbers", "readRows", [[text] for text in clear])
    assert read == list(clear.values())
    for message in browser.call("numbers", "readRows", [[text] for text in doubtful]):
        assert "can be read two ways" in message
    for message in browser.call("numbers", "readNumber", [["0,5"], ["10,000"]]):
        assert "with a point" in message


def test_an_answer_is_right_if_it_is_a_rounding(browser):
    cases = [  # typed, true, the formula's numbers, digits shown, whether it is right
        *((typed, 0.3925, "", 7, True) for typed in ("0.392", "0.393", "3.93e-1", "157/400")),
        *((typed, 0.3925, "", 7, False) for typed in ("0.391", "0.394", "0.3926", "0.3930")),
        *((typed, -0.1005, "", 7, True) for typed in ("-0.100", "−0.101", "-0.1")),
        *((typed, 0.62657, "", 4, True) for typed in ("0.627", "0.6266", "0.626571")),
        *((typed, 0.62657, "", 4, False) for typed in ("0.6271", "0.6260", "0.626", "0.63")),
        ("0.0129", 0.012874, "1 − 0.9871", 4, True),
        ("0.01290", 0.012874, "1 − 0.9871", 4, True),
        ("0.01289", 0.012874, "1 − 0.9871", 4, False),
        ("12300", 12345, "", 7, True),
        ("12000", 12345, "", 7, False),
        ("0", 0, "", 7, True),
        ("0", 3e-15, "", 7, False),
    ]
    browser.open(SHEET)
    calls = [[typed, {"value": v, "numbers": text}, shown] for typed, v, text, shown, _ in cases]
    verdicts = browser.call("marking", "mark", calls)
    pairs = zip(cases, verdicts, strict=True)
    assert [case for case, (is_right, _) in pairs if is_right != case[-1]] == []
