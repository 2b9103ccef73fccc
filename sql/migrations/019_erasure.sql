-- Texts that masking or a repair replaced in place. A row exists until the erasure of the old text
-- from the other tables and files, which `apply_erasures` performs.
create table replaced_texts (
    review_id varchar not null,
    old_text varchar not null,
    new_text varchar -- null if the whole text was removed
);

-- Times are compared at the coarser of the two precisions.
create macro has_same_app_stars_and_time(review, erasure) as
review.app_id = erasure.app_id
and review.stars = erasure.stars
and epoch(review.reviewed_at)::bigint
// greatest(erasure.precision_seconds, review.precision_seconds)
= epoch(erasure.reviewed_at)::bigint
// greatest(erasure.precision_seconds, review.precision_seconds);

-- Whether `review` is the review of `erasure`, a row of forgotten_versions with the same text hash.
-- The text must be distinctive, or the app, rating and time must match. Two different ids of rank
-- 2, or of 3, may be of different reviews, so they require both.
create macro is_erased_review(review, erasure) as
if(
    id_rank(review.review_id) >= 2 and id_rank(review.review_id) = id_rank(erasure.review_id),
    erasure.is_text_distinctive and has_same_app_stars_and_time(review, erasure),
    erasure.is_text_distinctive or has_same_app_stars_and_time(review, erasure)
);
