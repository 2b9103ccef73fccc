-- A faster pages/daily_counts.sql for the complaints about one named aspect: it reads
-- reviews.complaint_aspect_ids, and so needs no join with review_aspects. is_own is true for the
-- selected app and false for its peers. n_counted is the denominator of rates.
create or replace temp table daily as
with app_and_peer_reviews as (
    select
        app_id,
        reviews.reviewed_at::date as day,
        reviews.reading != 'unknown_language' as is_read,
        list_contains(reviews.complaint_aspect_ids, getvariable('aspect')) as is_match
    from reviews
    left join peers using (app_id)
    where
        reviews.reviewed_at >= getvariable('since')
        and reviews.reviewed_at < getvariable('until')::date + 1
        and (
            app_id = getvariable('app')
            or not peers.is_multi_country
            or (peers.is_multi_country and reviews.country = getvariable('home_country'))
        )
)

select
    app_id = getvariable('app') as is_own,
    app_id,
    day,
    count(*) as n_reviews,
    count(*) filter (where is_match or is_read) as n_counted,
    count(*) filter (where is_match) as n_matches
from app_and_peer_reviews
group by all
