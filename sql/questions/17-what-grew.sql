-- Which problems grew, in the last week and in the last 90 days?
with increases as (
    select * from problem_changes
    where is_latest and (rate_gap > 0 or verdict = 'not covered')
)

select
    app_name, grain, ratings.period_start, problem_name, n_reports, rate, usual_n_reports,
    usual_rate, rate_gap_low, rate_gap_high,
    coalesce(verdict, if(ratings.coverage = 'full', 'nothing grew', 'not covered')) as verdict
from app_ratings as ratings left join increases using (app_id, app_name, grain)
where grain in ('last_7_days', 'last_90_days')
qualify
    increases.verdict = 'worse'
    or row_number() over (
        partition by app_id, grain order by rate_gap_low desc, n_reports desc, problem_id asc
    ) = 1
order by app_name asc, grain asc, rate_gap_low desc
