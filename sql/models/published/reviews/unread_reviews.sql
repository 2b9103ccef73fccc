-- Reviews of 1 or 2 stars in a language that the encoder does not support.
select
    review_id,
    reviews.app_id,
    reviews.app_name,
    reviews.reviewed_at,
    reviews.stars,
    review_predictions.language,
    reviews.text,
    reviews.replied_at
from reviews
inner join warehouse.staging.review_predictions using (review_id)
where reviews.reading = 'unknown_language' and reviews.stars <= 2
order by reviews.app_id, reviews.reviewed_at, review_id
