-- How fresh and complete is the data, and how much did a change of model shift the rates?
select
    apps.app_name, apps.last_reviewed_at, apps.covered_until, apps.is_last_scrape_complete,
    ratings.n_days_covered, ratings.n_reviews, ratings.opinion_rate, runs.restated_share,
    (
        select max(abs(shifts.model_shift)) from restatements as shifts
        where shifts.app_id = apps.app_id
    ) as largest_model_shift,
    runs.trust, runs.trust_reason
from apps
left join app_ratings as ratings on apps.app_id = ratings.app_id and ratings.grain = 'last_90_days'
inner join runs on runs.is_current
order by apps.app_name
