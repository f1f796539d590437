"""Encodes, decodes and sums orders, and validates as many of them as its argument says."""

import json
import sys


def make(count):
    return [{"id": number, "customer": f"c{number % 97}", "cents": number * 7 % 1000} for number in range(count)]


def validate(orders, count):
    for number in range(count):
        order = orders[number % len(orders)]
        if not order["customer"][1:].isdigit() or order["cents"] < 0:
            raise ValueError(order)


def total(orders):
    sums = {}
    for order in sorted(orders, key=lambda it: it["cents"]):
        sums[order["customer"]] = sums.get(order["customer"], 0) + order["cents"]
    return sums


def main():
    orders = json.loads(json.dumps(make(50_000)))
    validate(orders, 5000 + int(sys.argv[1]))
    total(orders)


main()
