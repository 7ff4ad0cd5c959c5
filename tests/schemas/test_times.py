import pytest

from armstream_schemas.times import instant_ms


@pytest.mark.parametrize(
    ("text", "in_utc"),
    [
        ("2027-01-02 09:00 UTC+2", "2027-01-02T07:00"),
        ("2027-01-02T09:00utc+2", "2027-01-02T07:00"),
        ("2027-01-02 09:00 UTC +2", "2027-01-02T07:00"),
        ("2027-01-02 09:00 UTC-5:30", "2027-01-02T14:30"),
        ("2027-01-02 09:00 CET+1", "2027-01-02T08:00"),
        ("2 Jan 2027, 9 p.m. GMT+2", "2027-01-02T19:00"),
        ("Sat Jan 02 2027 09:00:00 GMT+0200 (CEST)", "2027-01-02T07:00"),
        ("Sat Jan 02 09:00:00 GMT-08:00 2027", "2027-01-02T17:00"),
        ("02-OCT-2027 9:00 PM -0500", "2027-10-03T02:00"),
        ("2027-01-02+02:00", "2027-01-01T22:00"),
    ],
)
def test_an_offset_is_read_as_it_is_written(text, in_utc):
    assert instant_ms(text) == instant_ms(in_utc)


@pytest.mark.parametrize("zone", ["EST", "Etc/GMT+2", "UTC+5.5", "UTC+25", "UTC + 2"])
def test_an_unclear_zone_is_refused(zone):
    with pytest.raises(ValueError, match="is not a date: write 2026"):
        instant_ms(f"2027-01-02 09:00 {zone}")
