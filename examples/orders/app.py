"""Finds which of a customer's orders are late: a list, a filter, then one shipping look-up after another."""

from typing import Literal

from openai import OpenAI

from examples.loop import Answer, Closed, Handlers, Tool, converse


class Customer(Closed):
    customer_id: str


class OrderId(Closed):
    order_id: str


class Order(OrderId):
    status: Literal["shipped", "delivered", "cancelled"]


class Orders(Closed):
    orders: list[Order]


class Shipment(Closed):
    days_late: int | None  # None where the carrier cannot find the parcel.


def list_orders(customer_id: str) -> Orders:
    statuses = {"A1": "delivered", "A2": "shipped", "A3": "shipped"} if customer_id == "c_7" else {}
    return Orders.model_validate({"orders": [{"order_id": key, "status": value} for key, value in statuses.items()]})


def get_shipment(order_id: str) -> Shipment:
    return Shipment(days_late={"A2": 0, "A3": 4}.get(order_id))


TOOLS = [
    Tool("list_orders", "A customer's orders.", Customer, Orders),
    Tool("get_shipment", "How late a shipped order is.", OrderId, Shipment),
]
HANDLERS: Handlers = {"list_orders": list_orders, "get_shipment": get_shipment}


def late_orders(client: OpenAI, model: str, handlers: Handlers = HANDLERS) -> Answer:
    return converse(client, model, TOOLS, handlers, "Which orders of customer c_7 are late?")
