-- One row per period (later_start) and period of its baseline (period_start). The baseline of a
-- week is the twelve preceding weeks, and that of any other period is the preceding period.
-- A grain is a period length, and the rolling window last_7_days counts as a week.
with period_starts as (
    select distinct
        grain,
        period_start
    from calendar
    where grain not in ('day', 'all')
)

select
    grain,
    period_start as later_start,
    unnest(
        list(period_start) over (
            partition by grain order by period_start
            rows between if(grain in ('week', 'last_7_days'), 12, 1) preceding -- noqa: PRS
            and 1 preceding
        )
    ) as period_start
from period_starts
