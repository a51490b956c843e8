"""Write tickets.csv.gz: made-up support tickets, each with a note and a product code, and whether it escalated."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

OPENINGS = ["Customer says", "Caller reports", "E-mail says", "Chat:", "", ""]
# Each topic and each ending adds this much to the log odds of an escalation.
TOPICS = {
    "the parcel is late": 0,
    "the screen flickers": 0.3,
    "they were charged twice": 1.2,
    "the manual is missing": -1,
    "the battery gets hot": 1.6,
    "they need an invoice": -1.5,
    "the app logs them out": -0.5,
}
ENDINGS = {
    "": 0,
    "No hurry.": -1.2,
    "Thanks!": -0.8,
    "Third time asking.": 1.8,
    "Mentions a lawyer.": 2.8,
    "Wants a refund.": 1,
}

random = np.random.RandomState(0)
n = 6_000
topic = random.choice(list(TOPICS), n)
ending = random.choice(list(ENDINGS), n, p=[0.4, 0.15, 0.2, 0.1, 0.03, 0.12])
product = random.randint(0, 250, n)
orders = 1 + random.poisson(6, n)
contacts = random.binomial(orders, random.beta(1.5, 4, n))
log_odds = -4.4 + pd.Series(topic).map(TOPICS) + pd.Series(ending).map(ENDINGS)
log_odds += random.normal(0, 1.2, 250)[product] + 3 * contacts / orders
notes = zip(random.choice(OPENINGS, n), topic, random.randint(10_000, 99_999, n), ending, strict=True)
tickets = pd.DataFrame(
    {
        "note": [f"{opening} {about}, order {order}. {end}".strip() for opening, about, order, end in notes],
        "product": 40_000 + 13 * product,
        "orders": orders,
        "contacts": contacts,
        "outcome": np.where(random.rand(n) < expit(log_odds), "escalates", "settles"),
    }
)
tickets.to_csv(Path(__file__).with_name("tickets.csv.gz"), index=False, compression={"method": "gzip", "mtime": 0})
