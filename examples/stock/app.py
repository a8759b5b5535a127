"""Compares the stock of a product with the demand for it, on Azure OpenAI with Entra ID."""

import os

from openai import OpenAI

from examples.loop import Answer, Closed, Handlers, Tool, azure_client, converse

QUESTION = "Is there enough sku_123 in stock to meet demand?"


class Product(Closed):
    sku: str


class Inventory(Product):
    available_units: int


class Demand(Product):
    requested_units: int


def get_inventory(sku: str) -> Inventory:
    return Inventory(sku=sku, available_units={"sku_123": 42}.get(sku, 0))


def get_demand(sku: str) -> Demand:
    return Demand(sku=sku, requested_units={"sku_123": 31}.get(sku, 0))


TOOLS = [
    Tool("get_inventory", "The units of a product that are in stock.", Product, Inventory),
    Tool("get_demand", "The units of a product that customers have ordered.", Product, Demand),
]
HANDLERS: Handlers = {"get_inventory": get_inventory, "get_demand": get_demand}


def ask(client: OpenAI, model: str, handlers: Handlers = HANDLERS, question: str = QUESTION) -> Answer:
    return converse(client, model, TOOLS, handlers, question)


def main() -> str:
    with azure_client() as client:
        return ask(client, os.environ["AZURE_OPENAI_DEPLOYMENT"]).text


if __name__ == "__main__":
    print(main())
