-- One row per app, day, store, country and aspect, with its mentions counted by polarity.
select
    app_id,
    reviewed_at::date as day,
    is_surge_day,
    store,
    country,
    aspect_id,
    count(*) filter (where polarity = 'positive') as n_positive,
    count(*) filter (where polarity = 'negative') as n_negative,
    count(*) filter (where polarity = 'mixed') as n_mixed,
    count(*) filter (where polarity = 'neutral') as n_neutral
from review_aspects
group by all
