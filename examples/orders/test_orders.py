"""One recording, many outcomes: the recorded program runs again on each test's tool results."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examples.loop import LoopError
from examples.orders import app
from harness import use_cassette

CASSETTE = "examples/orders/test_orders/test_one_late_order"
RECORDED_ANSWER = "Order A3 is 4 days late."
rerun = pytest.mark.harness(CASSETTE, rerun=True)


def orders(**statuses):
    return {"orders": [{"order_id": order_id, "status": status} for order_id, status in statuses.items()]}


def ask(harness, **fakes):
    answer = app.late_orders(harness.client, harness.model, harness.tools(app.HANDLERS, **fakes))
    return answer.text, json.loads(harness.programs[0].result)


def looked_up(harness):
    return [call.arguments["order_id"] for call in harness.calls if call.name == "get_shipment"]


def test_one_late_order(harness, transcript_snapshot):
    assert ask(harness) == (RECORDED_ANSWER, {"late": {"A3": 4}, "lost": []})
    assert harness.transcript == transcript_snapshot


@rerun
def test_no_orders_needs_no_look_up(harness):
    harness.reply("There are no orders.")
    assert ask(harness, list_orders=orders()) == ("There are no orders.", {"late": {}, "lost": []})
    assert looked_up(harness) == []


@rerun
def test_everything_on_time(harness):
    answer, result = ask(harness, get_shipment={"days_late": 0})
    assert result == {"late": {}, "lost": []}
    assert "placeholder" in answer  # The model never saw this result, and the harness does not speak for it.


@rerun
def test_lost_parcel(harness, transcript_snapshot):
    harness.reply("A2 is lost, and A3 is 4 days late.")
    _, result = ask(harness, get_shipment=lambda order_id: {"days_late": {"A3": 4}.get(order_id)})
    assert result == {"late": {"A3": 4}, "lost": ["A2"]}
    assert harness.transcript == transcript_snapshot


@rerun
def test_more_orders_with_the_same_result_get_the_recorded_answer(harness):
    more = orders(A2="shipped", A3="shipped", A4="shipped", A5="cancelled")
    answer, _ = ask(harness, list_orders=more, get_shipment=lambda order_id: {"days_late": 4 * (order_id == "A3")})
    assert answer == RECORDED_ANSWER
    assert looked_up(harness) == ["A2", "A3", "A4"]


@rerun
@pytest.mark.harness(disable_rules=["unanswered-call"])
def test_nine_shipped_orders_take_more_requests_than_the_loop_allows(harness):
    many = orders(**{f"B{number}": "shipped" for number in range(9)})
    with pytest.raises(LoopError, match="no answer after 10 requests"):
        ask(harness, list_orders=many, get_shipment={"days_late": 0})


ORDERS = st.dictionaries(
    st.from_regex(r"[A-Z][0-9]", fullmatch=True),
    st.tuples(st.sampled_from(["shipped", "delivered", "cancelled"]), st.none() | st.integers(0, 30)),
    max_size=8,
)


@rerun
@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(generated=ORDERS)
def test_only_shipped_orders_are_ever_reported(pytestconfig, generated):
    # A fixture lasts for all of a test's examples, so each example opens the cassette itself.
    with use_cassette(pytestconfig.rootpath / "cassettes" / f"{CASSETTE}.json", rerun=True) as harness:
        listed = orders(**{key: status for key, (status, _) in generated.items()})
        _, result = ask(
            harness, list_orders=listed, get_shipment=lambda order_id: {"days_late": generated[order_id][1]}
        )
    shipped = {key: days for key, (status, days) in generated.items() if status == "shipped"}
    assert looked_up(harness) == list(shipped)
    assert result["late"] == {key: days for key, days in shipped.items() if days}
    assert result["lost"] == [key for key, days in shipped.items() if days is None]
