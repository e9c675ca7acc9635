import pytest

from res_discovery.pbs import routing


@pytest.mark.parametrize(
    ("destination", "expected"),
    [
        (" workq", "workq"),
        ("workq@head", "workq"),
        ("workq@HEAD.example.org:15001", "workq"),
        ("workq@head2", "workq@head2"),
        ("workq@head.example.com", "workq@head.example.com"),
    ],
)
def test_only_this_servers_name_comes_off(destination, expected):
    assert routing.local_name(destination, "head.example.org") == expected


def test_routes_come_in_order_and_end_at_a_circle_or_another_server():
    onward = {"any": "short, long@head,any@far", "short": "any,a,b", "long": "b"}
    assert list(routing.routes("any", onward.get, "head")) == [
        ["any", "short", "a"],
        ["any", "short", "b"],
        ["any", "long", "b"],
        ["any", "any@far"],
    ]
