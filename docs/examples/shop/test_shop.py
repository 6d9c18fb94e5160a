import shop


def test_refund(fc_cassette, tmp_path):
    answer = shop.help_customer("Call refund for order 7.", tmp_path, fc_cassette)
    assert shop.refunded == [7]
    assert "refunded" in answer
