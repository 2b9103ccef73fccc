-- One row per app, aspect and month that can gain no more reviews (is not provisional) and is not
-- yet in this history table.
select
    getvariable('run_id') as run_id,
    app_id,
    aspect_id,
    aspect_name,
    kind,
    period_start,
    n_reviews,
    n_read,
    n_mentions,
    n_complaints
from aspect_sentiment
anti join warehouse.history.first_published using (app_id, aspect_id, period_start)
where grain = 'month' and n_reviews > 0 and not is_provisional
