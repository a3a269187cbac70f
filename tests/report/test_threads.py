import re
from concurrent.futures import ThreadPoolExecutor

import matplotlib as mpl

import offpolicy as op
from tests.samples import example


def test_reports_on_threads_are_equal_and_leave_the_settings_alone():
    log, policy, _ = example()
    result = op.evaluate(log, policy)

    def page(_):
        return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC", "", op.render_report(result))

    alone, settings = page(0), mpl.rcParams.copy()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(page, range(8))) == {alone}
    assert "<svg" in alone
    assert mpl.rcParams.copy() == settings
