"""Write the files of a small, made-up grocery shop to the folder `shop`, for docs/shop.md.

Each customer has favourite categories and a favourite brand, buys a few staples again and again,
and often comes back for a product that they left in the cart.
"""

import csv
import random
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from pathlib import Path

CATEGORIES = ["tea", "coffee", "jam", "bread", "cheese", "pasta", "juice", "biscuits"]
BRANDS = ["Acorn", "Brook", "Clover", "Dune", "Ember"]
STYLES = ["Classic", "Organic", "Mild", "Rich", "Country", "Light", "Golden", "Smoked"]
NUM_CUSTOMERS = 200
START, LAST_WEEK, TODAY = datetime(2024, 1, 1), datetime(2024, 2, 26), datetime(2024, 3, 4)
# Of the products, in order: on sale from the start, from last week, and from tomorrow.
NUM_OLD, NUM_RECENT, NUM_NEW = 120, 8, 8


def make_product(number, rng):
    category, brand = CATEGORIES[number % len(CATEGORIES)], rng.choice(BRANDS)
    return {
        "sku": f"sku{number}",
        "title": f"{brand} {rng.choice(STYLES)} {category}",
        "brand": brand,
        "category": category,
        "price": f"{rng.uniform(1, 9):.2f}",
    }


def simulate_customer(customer, days, products, appeal, rng):
    """Yield the events of one customer, who visits the shop on each of these days."""
    categories, brand = rng.sample(CATEGORIES, 2), rng.choice(BRANDS)
    taste = [
        weight * (20 if one["category"] in categories else 1) * (4 if one["brand"] == brand else 1)
        for one, weight in zip(products, appeal, strict=True)
    ]
    skus = [product["sku"] for product in products]
    staples, abandoned = rng.choices(skus[:NUM_OLD], taste[:NUM_OLD], k=2), []
    for day in days:
        on_sale = NUM_OLD if day < LAST_WEEK else NUM_OLD + NUM_RECENT
        viewed = rng.choices(skus[:on_sale], taste[:on_sale], k=3)
        carted = [sku for sku in viewed if rng.random() < 0.5]
        bought = [sku for sku in [*carted, *abandoned, *staples] if rng.random() < 0.5]
        abandoned = [sku for sku in carted if sku not in bought]
        time = day + timedelta(minutes=rng.randrange(8 * 60, 22 * 60))
        for event, chosen in (("view", viewed), ("cart", carted), ("purchase", bought)):
            time += timedelta(minutes=5)
            for sku in dict.fromkeys(chosen):
                yield {"time": time, "customer": customer, "sku": sku, "event": event}


def current_lists(events, products):
    """Yield the shop's own lists: the bestsellers of the category that a customer buys most."""
    category = {product["sku"]: product["category"] for product in products}
    sales, favourites = Counter(), defaultdict(Counter)
    for row in events:
        if row["event"] == "purchase":
            sales[row["sku"]] += 1
            favourites[row["customer"]][category[row["sku"]]] += 1
    for customer, counts in favourites.items():
        favourite = counts.most_common(1)[0][0]
        skus = sorted(sales, key=lambda sku: (category[sku] != favourite, -sales[sku]))
        for rank, sku in enumerate(skus[:10], start=1):
            yield {"customer": customer, "sku": sku, "rank": rank}


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    print(f"{path}: {len(rows):,} rows")


def write_shop(folder):
    rng = random.Random(0)
    products = [make_product(number, rng) for number in range(NUM_OLD + NUM_RECENT + NUM_NEW)]
    appeal = [rng.lognormvariate(0, 0.6) for _ in products]
    calendar = [START + timedelta(days=n) for n in range((TODAY - START).days + 1)]
    events = list(simulate_customer("newcomer", [TODAY], products, appeal, rng))
    for number in range(NUM_CUSTOMERS):
        days = [day for day in calendar if day == calendar[number % 7] or rng.random() < 0.12]
        events += simulate_customer(f"c{number}", days, products, appeal, rng)
    events.sort(key=lambda row: row["time"])
    past, listed = [row for row in events if row["time"] < LAST_WEEK], products[:-NUM_NEW]

    folder.mkdir(exist_ok=True)
    tables = {
        "events.csv": past,
        "last-week.csv": [row for row in events if LAST_WEEK <= row["time"] < TODAY],
        "today.csv": [row for row in events if row["time"] >= TODAY],
        "products.csv": listed,
        "new-products.csv": products[-NUM_NEW:],
        "in-stock.csv": [{"sku": product["sku"]} for product in listed if rng.random() < 0.85],
        "current.csv": list(current_lists(past, products)),
    }
    for name, rows in tables.items():
        write_csv(folder / name, rows)


if __name__ == "__main__":
    write_shop(Path("shop"))
