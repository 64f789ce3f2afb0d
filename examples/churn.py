"""Train on a CSV file of customers, write an HTML report, and run the tree as SQL in a database.

Run it in an empty directory. It generates the customers, and saves them as a European spreadsheet would:
with semicolons as separators and decimal commas.
"""

import sqlite3

import numpy as np
import polars as pl

import clearwood as cw


def generate_customers(n_rows):
    rng = np.random.default_rng(0)
    contract = rng.choice(["monthly", "one year", "two years"], n_rows, p=[0.55, 0.25, 0.2])
    months = rng.integers(1, 73, n_rows)
    bill = rng.uniform(20, 120, n_rows).round(2)
    support_calls = rng.poisson(1.5, n_rows)
    log_odds = 2.2 * (contract == "monthly") - months / 22 + bill / 50 + 1.6 * (support_calls > 3) - 3.2
    odds = np.exp(log_odds)
    has_churned = rng.random(n_rows) < odds / (1 + odds)
    return pl.DataFrame(
        {
            "customer": [f"C{index:05}" for index in range(n_rows)],
            "contract": contract,
            "months": months,
            "bill": bill,
            "support_calls": support_calls,
            "churned": np.where(has_churned, "yes", "no"),
        }
    )


generate_customers(7_000).write_csv("customers.csv", separator=";", decimal_comma=True)
train_data, test_data = cw.split("customers.csv", 0.3, stratify="churned")

# A false negative (a lost customer) costs four times as much as a false positive (an unnecessary offer).
cost_matrix = {"yes": {"no": 4}}
candidates = {"default": cw.TreeClassifier(), "cost-sensitive": cw.TreeClassifier(cost_matrix=cost_matrix)}
comparison = cw.compare(candidates, train_data, "churned", cost_matrix=cost_matrix)
print(comparison, end="\n\n")

tree = candidates[comparison.best].fit(train_data, "churned")
print(tree.explain(test_data)[0], end="\n\n")
tree.report("churn.html", test_data, title="Which customers will leave?", notes="The data is synthetic.")

connection = sqlite3.connect(":memory:")
connection.execute(f"CREATE TABLE customers ({', '.join(test_data.columns)})")
placeholders = ", ".join(["?"] * test_data.width)
connection.executemany(f"INSERT INTO customers VALUES ({placeholders})", test_data.rows())
query = tree.export("sql", table="customers", keep=["customer"])
sql_predictions = [prediction for _customer, prediction in connection.execute(query)]
assert sql_predictions == tree.predict(test_data).tolist()
print(f"Wrote churn.html. The SQL agrees with predict on all {len(sql_predictions):,} test rows.")
