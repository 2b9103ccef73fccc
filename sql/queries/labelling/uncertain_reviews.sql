-- The unlabelled reviews with the most uncertain predictions, round-robin over the named aspects.
-- The caller registers the relation `labelled`, whose `text` column holds the labelled texts.
-- The variable `size` is the number of reviews to return.
-- Uncertainty increases as a mention's membership decreases and as its p_positive approaches 0.5.
with uncertainties as (
    select
        review_id,
        arg_min(aspect_id, (membership, aspect_id)) as aspect_id,
        max(2 * (1 - membership) + 1 - abs(2 * coalesce(p_positive, 0.5) - 1)) as uncertainty
    from review_aspects
    where kind = 'named'
    group by review_id
),

candidates as (
    select
        reviews.review_id,
        reviews.text,
        uncertainties.aspect_id,
        -- A rating that contradicts the prediction suggests a high-confidence error.
        coalesce(uncertainties.uncertainty, 0) + case
            when reviews.stars <= 2 and len(reviews.complaint_aspect_ids) = 0 then 1
            when reviews.stars = 5 and reviews.polarity = 'negative' then 0.5
            else 0
        end as uncertainty
    from reviews
    left join uncertainties on reviews.review_id = uncertainties.review_id
    where
        reviews.reading is distinct from 'unknown_language'
        and not reviews.is_labelled
        and reviews.text not in (select labelled.text from labelled)
    qualify row_number() over (partition by reviews.text order by reviews.review_id) = 1
)

select
    review_id,
    text
from candidates
order by
    row_number() over (partition by aspect_id order by uncertainty desc, review_id asc) asc,
    uncertainty desc,
    review_id asc
limit getvariable('size')
