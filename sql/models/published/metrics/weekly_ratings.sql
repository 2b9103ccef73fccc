-- k of the week's n readable reviews have a complaint, against other_k of other_n in the baseline.
-- add_verdicts.sql describes is_covered and family. missing_stars is the sum of 5 - stars.
with weeks as (
    select
        periods.* replace (
            periods.is_covered and coalesce(baseline.is_baseline_covered, false) as is_covered
        ),
        baseline.usual_mean_stars,
        periods.n_complaining as k,
        periods.n_read as n,
        if(baseline.baseline_n_read is null, null, coalesce(baseline.baseline_n_complaining, 0))
            as other_k,
        baseline.baseline_n_read as other_n,
        (grain, period_start) as family
    from published_periods as periods
    left join baseline_totals as baseline using (app_id, segment, grain, period_start)
    where segment = 'all' and grain in ('week', 'last_7_days')
)

select
    app_id,
    app_name,
    grain,
    period_start,
    n_reviews,
    n_read,
    5 - share(missing_stars, n_reviews) as mean_stars,
    usual_mean_stars,
    share(k, n) as complaining_rate,
    other_n as usual_n_reviews,
    share(other_k, other_n) as usual_complaining_rate,
    gap as rate_gap,
    low as rate_gap_low,
    high as rate_gap_high,
    q_value,
    verdict,
    coverage,
    is_provisional,
    is_latest
from compare_counts('weeks')
order by grain, app_id, period_start
