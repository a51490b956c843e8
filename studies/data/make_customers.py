"""Write customers.csv.gz: made-up subscribers, what each is worth, and whether they left."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

random = np.random.RandomState(0)
n = 6_000
months = random.randint(1, 73, n)
calls = random.poisson(0.8, n)
contract = random.choice(["monthly", "yearly"], n, p=[0.6, 0.4])
bill = random.lognormal(4, 0.4, n).round()
log_odds = -2.2 - months / 25 + 0.7 * calls + 1.6 * (contract == "monthly") + (bill - 55) / 50
customers = pd.DataFrame(
    {
        "months": months,
        "contract": contract,
        "support_calls": calls,
        "value": (12 * bill).astype(int),
        "outcome": np.where(random.rand(n) < expit(log_odds), "leaves", "stays"),
    }
)
customers.to_csv(Path(__file__).with_name("customers.csv.gz"), index=False, compression={"method": "gzip", "mtime": 0})
