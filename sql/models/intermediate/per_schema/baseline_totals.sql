-- One row per app, segment, grain and period, with the totals of its baseline periods, excluding
-- surge days. n_read counts readable reviews, n_complaining counts reviews with a complaint, and
-- missing_stars is the sum of 5 - stars. usual_mean_stars is the baseline's mean rating.
-- later_start is the first day of the period that a baseline period is compared with.
select
    periods.app_id,
    periods.segment,
    grain,
    baselines.later_start as period_start,
    sum(zero_if_covered(periods.non_surge_n_read, periods.coverage))::integer as baseline_n_read,
    sum(periods.non_surge_n_complaining) as baseline_n_complaining,
    5 - share(sum(periods.non_surge_missing_stars), sum(periods.non_surge_n_reviews))
        as usual_mean_stars,
    bool_or(periods.is_covered) as is_baseline_covered
from period_totals as periods
inner join baseline_periods as baselines using (grain, period_start)
group by periods.app_id, periods.segment, grain, baselines.later_start
