-- One row per app, day and named aspect, with the sum and the sum of squares of the stars lost.
-- A review loses 5 - stars, divided equally among the named aspects that it complains about.
-- A review without a complaint counts under a null aspect, so that the rows sum to the total loss.
with review_losses as (
    select
        app_id,
        reviewed_at::date as day,
        is_surge_day,
        unnest(if(len(complaint_aspect_ids) > 0, complaint_aspect_ids, [null])) as aspect_id,
        (5 - stars) / greatest(len(complaint_aspect_ids), 1) as stars_lost
    from reviews
)

select
    app_id,
    day,
    is_surge_day,
    aspect_id,
    count(aspect_id) as n_complaints,
    sum(stars_lost) as total,
    sum(stars_lost ** 2) as squares
from review_losses
group by all
