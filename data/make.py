"""Makes the example logs and policies: `python data/make.py`."""

from pathlib import Path

import numpy as np
import polars as pl

import offpolicy as op

HERE = Path(__file__).parent


def mail(customers: int = 30_000) -> pl.DataFrame:
    """A made-up test of three offers. Coupons win back the lapsed, and news suits the loyal."""
    rng = np.random.default_rng(1)
    recency, history = rng.integers(1, 13, customers), rng.lognormal(4.5, 0.8, customers).round()
    channel, offer = (
        rng.choice(["phone", "shop", "web"], customers),
        rng.integers(3, size=customers),
    )
    gains = np.column_stack([0 * history, (recency - 4) / 20, 0.3 * (history > 100) - 0.05])
    usual = np.sqrt(history) * np.where(channel == "web", 1.2, 1)
    spend = usual * (1 + gains[np.arange(customers), offer]) * rng.gamma(4, 1 / 4, customers)
    return pl.DataFrame(
        {
            "recency": recency,
            "history": history,
            "channel": channel,
            "recommended": np.where(recency > 6, "coupon", "none"),
            "offer": np.array(["none", "coupon", "news"])[offer],
            "spend": spend.round(1),
            "unsubscribed": rng.random(customers) < np.array([0.01, 0.011, 0.013])[offer],
        }
    )


def main() -> None:
    mail().write_parquet(HERE / "mail.parquet")
    model = op.Model("commute")
    log = op.simulate(model, policy="habit", episodes=3_000, seed=1)
    weather = pl.col("state").str.split("/").list.get(1)
    log.drop("truncated").with_columns(weather=weather).write_parquet(HERE / "commute.parquet")
    model.policies["habit"].write_csv(HERE / "habit.csv")
    best = op.policies.epsilon_greedy(op.solve(model), epsilon=0.3)
    best.with_columns(pl.col("probability").round(6)).write_csv(HERE / "policy.csv")


if __name__ == "__main__":
    main()
