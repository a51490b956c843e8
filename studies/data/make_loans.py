"""Write loans.csv.gz: made-up loans, as a lender's system might export them. Defaults double in the last quarter."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

random = np.random.RandomState(0)
n = 60_000
age = random.randint(19, 76, n)
income = random.lognormal(10.4, 0.4, n).round(-2)
amount = (income * random.beta(2, 8, n) + 500).round(-2)
late = random.poisson(0.4, n)
score = (640 + 1.2 * (age - 45) - 35 * late + random.normal(0, 55, n)).round()
purpose = random.choice(["car", "home", "holiday", "debts"], n)
log_odds = (
    -4.5 - (score - 640) / 70 + 5 * amount / income + 0.4 * late + 0.9 * (purpose == "debts") - (income - 33e3) / 4e4
)
loans = pd.DataFrame(
    {
        "age_group": pd.cut(age, [0, 29, 49, 99], labels=["19 to 29", "30 to 49", "50 and over"]),
        "income": np.where(random.rand(n) < 0.05, "", [f"${dollars:,.0f}" for dollars in income]),
        "amount": amount.astype(int),
        "purpose": purpose,
        "bureau_score": score.astype(int),
        "late_payments": late,
        "rule_said": np.where(score < 580, "decline", "approve"),
        "outcome": np.where(random.rand(n) < expit(log_odds), "default", "repaid"),
    }
)

# The last quarter keeps all its defaults, but only some of its repaid loans.
usual = loans[:12_000]
later = loans[12_000:]
later = later[(later.outcome == "default") | (random.rand(len(later)) < 0.4)][:3_000]
days = np.sort(np.concatenate([random.randint(0, 365, len(usual)), random.randint(365, 455, len(later))]))
loans = pd.concat([usual, later], ignore_index=True)
loans.insert(0, "applied", (pd.Timestamp("2025-01-01") + pd.to_timedelta(days, "D")).date)
loans.insert(0, "loan_id", [f"L{number:05}" for number in loans.index])

# Scores are lower in the south.
side = (loans.bureau_score - 640) / 150 + random.normal(0, 1, len(loans))
loans.insert(3, "region", pd.cut(side, [-np.inf, -0.5, 0.4, np.inf], labels=["south", "centre", "north"]))
loans.to_csv(Path(__file__).with_name("loans.csv.gz"), index=False, compression={"method": "gzip", "mtime": 0})
