from edgefl_broker.protocol.notes import Code, Note, gist, pack_notes, unpack_notes


def test_a_note_keeps_its_code_and_amount_on_the_wire():
    (note,) = unpack_notes(pack_notes([Note("left out\n7 rows.", Code.ROWS_LEFT_OUT, 7)]))
    assert (note, note.code, note.amount) == ("left out 7 rows", Code.ROWS_LEFT_OUT, 7)


def test_notes_that_do_not_fit_a_reply_are_counted():
    packed = pack_notes([Note(f"{number} " + "é" * 100) for number in range(30)])
    assert len(packed) <= 1000 and unpack_notes(packed)[-1] == "and 26 more, in the device's log"


def test_a_note_is_news_again_once_its_amount_has_doubled():
    first, grown, doubled = ([Note(f"{count} rows", Code.ROWS_LEFT_OUT, count)] for count in (16, 31, 32))
    assert gist(first) == gist(grown) != gist(doubled)
