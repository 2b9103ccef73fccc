-- What exactly goes wrong most in each app?
-- Over the last 90 days, or over all its reviews where no source covers those.
with app_periods as (
    select
        app_id, app_name,
        if(coverage = 'none', 'all', grain) as grain,
        if(coverage = 'none', 'not covered', coverage) as last_90_days
    from app_ratings
    where grain = 'last_90_days'
)

select
    app_name, problem_name, aspect_name, is_request, n_reports, n_read, rate, rate_low, rate_high,
    grain, last_90_days
from app_periods left join problem_counts using (app_id, app_name, grain)
qualify row_number() over (partition by app_id order by n_reports desc, problem_id asc) <= 10
order by app_name asc, n_reports desc, problem_name asc
