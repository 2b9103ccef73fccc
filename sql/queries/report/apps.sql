-- One row per app, with its ratings over 7 days, 90 days and all time. `shown` is the row that the
-- report displays: the 90-day one, or the all-time one if the last 90 days have too few reviews.
-- week_verdict is the result of a significance test of the last 7 days against the baseline, whose
-- mean rating is usual_mean_stars.
with ratings as (
    select
        app_id,
        last(app_ratings) filter (where grain = 'last_7_days') as week,
        last(app_ratings) filter (where grain = 'last_90_days') as recent,
        last(app_ratings) filter (where grain = 'all') as ever
    from app_ratings
    group by app_id
)

select
    apps.*,
    ratings.week,
    ratings.recent,
    ratings.ever,
    if(ratings.recent.has_enough_reviews, ratings.recent, ratings.ever) as shown,
    weekly_ratings.usual_mean_stars,
    weekly_ratings.verdict as week_verdict
from apps
left join ratings using (app_id)
left join weekly_ratings
    on apps.app_id = weekly_ratings.app_id and weekly_ratings.grain = 'last_7_days'
order by ratings.recent.n_reviews desc nulls last, apps.app_id asc
