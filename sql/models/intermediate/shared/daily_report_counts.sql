-- One row per app, day, store, country, version and subject. A subject is a named aspect or a
-- problem, as `level` says, so that the same tests serve both. A complaint about an aspect counts
-- as a report of it. Only readable reviews count.
with reports as (
    select
        app_id,
        reviewed_at,
        is_surge_day,
        store,
        country,
        app_version,
        'aspect' as level,
        unnest(complaint_aspect_ids) as subject_id
    from reviews
    where reading != 'unknown_language'
    union all
    select
        reviews.app_id,
        reviews.reviewed_at,
        reviews.is_surge_day,
        reviews.store,
        reviews.country,
        reviews.app_version,
        'problem',
        review_problems.problem_id
    from review_problems
    inner join reviews using (review_id)
    where reviews.reading != 'unknown_language'
)

select
    app_id,
    reviewed_at::date as day,
    is_surge_day,
    store,
    country,
    coalesce(app_version, 'unknown') as app_version,
    level,
    subject_id,
    count(*) as n_reports
from reports
group by all
