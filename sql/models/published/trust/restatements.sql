-- A review is restated if its text is unchanged but its mention differs from the previous release.
-- model_shift is the resulting change in the complaint rate of the unchanged reviews.
with app_totals as (
    select
        app_id,
        count(*) as n_unchanged_reviews
    from unchanged_reviews
    group by app_id
),

counts as (
    select
        app_id,
        aspect_id,
        count(*) filter (where is_restated) as n_restated_reviews,
        count(*) filter (where was_complaint) as previous_n_complaints,
        count(*) filter (where is_complaint) as n_complaints
    from compared_mentions
    group by all
)

select
    app_id,
    apps.app_name,
    aspect_id,
    aspects.aspect_name,
    app_totals.n_unchanged_reviews,
    coalesce(counts.n_restated_reviews, 0) as n_restated_reviews,
    coalesce(counts.previous_n_complaints, 0) as previous_n_complaints,
    coalesce(counts.n_complaints, 0) as n_complaints,
    coalesce(counts.n_complaints - counts.previous_n_complaints, 0)
    / app_totals.n_unchanged_reviews as model_shift
from app_totals
inner join apps using (app_id)
cross join aspects
left join counts using (app_id, aspect_id)
where aspects.kind = 'named'
order by app_id, aspect_id
