-- One row per unchanged review and named aspect whose mention is a complaint or differs from the
-- previous release. Discovered aspects are excluded: adding or retiring one is not a restatement.
-- is_restated is true if the mention was added, was removed or changed polarity. The build loads
-- previous_review_aspects from the previous release. review_key is a hash of review_id.
with current_mentions as (
    select
        hash(review_id) as review_key,
        aspect_id,
        polarity,
        is_complaint
    from review_aspects
    where kind = 'named'
)

select
    review_key,
    unchanged_reviews.app_id,
    aspect_id,
    coalesce(current_mentions.polarity != previous_mentions.polarity, true) as is_restated,
    coalesce(current_mentions.is_complaint, false) as is_complaint,
    coalesce(previous_mentions.is_complaint, false) as was_complaint
from current_mentions
full join previous_review_aspects as previous_mentions using (review_key, aspect_id)
inner join unchanged_reviews using (review_key)
where is_restated or current_mentions.is_complaint
