-- Reviews that both this release and the previous one scored, with the same text. The build loads
-- previous_reviews, a hash of the id and text of each scored review, from the previous release.
-- `reading` is null for a review that was not scored.
select
    hash(review_id) as review_key,
    app_id
from reviews
where reading is not null and hash(review_id, text) in (from previous_reviews)
