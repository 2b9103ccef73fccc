-- A weighted random sample without replacement. Each review gets an exponential arrival time with
-- its weight as the rate, and the earliest are sampled, so any prefix of the result is a sample.
-- The caller registers the relation `labelled`, whose `text` column holds the labelled texts.
-- The variables `size` and `seed` are the sample size and the random seed.
with weighted_reviews as (
    select
        review_id,
        app_id,
        text,
        complaint_aspect_ids,
        is_labelled or text in (select labelled.text from labelled) as is_labelled,
        -- Oversample long or low-rated reviews and small apps, but only mildly. If weights were
        -- very unequal, a sample would often miss the model's errors on low-weight reviews, and
        -- the confidence intervals of the corrected rates would be too narrow.
        if(length(text) >= 30 or stars <= 3, 1.5, 1)
        / count(*) over (partition by app_id) ** 0.125 as weight
    from reviews
    where reading is distinct from 'unknown_language'
),

arrivals as (
    select
        *,
        -ln((md5_number_lower(getvariable('seed') || review_id) + 0.5) / 2 ** 64)
        / weight as arrival
    from weighted_reviews
),

-- is_shown marks the rows that the user is asked to label: the earliest arrival of each unlabelled
-- text. Later rows with the same text reuse its labels.
candidates as (
    select
        *,
        not is_labelled and arrival = min(arrival) over (partition by text) as is_shown
    from arrivals
)

-- Return one row beyond the sample size: its arrival time is the sample's inclusion threshold.
select
    review_id,
    app_id,
    text,
    complaint_aspect_ids,
    weight,
    arrival,
    is_shown
from candidates
qualify count_if(is_shown) over (order by arrival) - is_shown::integer <= getvariable('size')
order by arrival
