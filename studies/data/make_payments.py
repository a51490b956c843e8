"""Write payments.csv.gz: a year of made-up card payments. From summer on, fraud moves from the web to the telephone."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

random = np.random.RandomState(0)
n = 15_000
minutes = np.sort(random.randint(0, 365 * 24 * 60, n))
amount = random.lognormal(4.2, 0.8, n).round()
km = random.exponential(40, n).round()
channel = random.choice(["shop", "web", "phone"], n, p=[0.5, 0.3, 0.2])
is_new_card = random.rand(n) < 0.15
moved = expit((minutes / (24 * 60) - 230) / 25)
log_odds = -5 + km / 50 + 1.2 * is_new_card + 2 * (1 - moved) * (channel == "web") + 3.5 * moved * (channel == "phone")
payments = pd.DataFrame(
    {
        "paid": pd.Timestamp("2025-01-01") + pd.to_timedelta(minutes, "min"),
        "amount": amount.astype(int),
        "channel": channel,
        "km_from_home": km.astype(int),
        "new_card": is_new_card,
        "rule_said": np.where((km > 100) | (amount > 250), "fraud", "honest"),
        "outcome": np.where(random.rand(n) < expit(log_odds), "fraud", "honest"),
    }
)
payments.to_csv(Path(__file__).with_name("payments.csv.gz"), index=False, compression={"method": "gzip", "mtime": 0})
