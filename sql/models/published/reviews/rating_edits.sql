with edited_reviews as (
    select review_id from warehouse.main.review_versions
    group by review_id
    having count(*) > 1
),

-- One row per version of a review. reviewed_at and stars_before are from the preceding version.
versions as (
    select
        review_id,
        reviews.app_id,
        reviews.app_name,
        reviews.has_reply,
        review_versions.reviewed_at as edited_at,
        lag(review_versions.reviewed_at) over edits as reviewed_at,
        lag(review_versions.stars) over edits as stars_before,
        review_versions.stars as stars_after,
        list(review_versions.replied_at) over (partition by review_id) as reply_times
    from warehouse.main.review_versions
    semi join edited_reviews using (review_id)
    inner join reviews using (review_id)
    where review_versions.reviewed_at <= reviews.reviewed_at
    window edits as (
        partition by review_id order by review_versions.reviewed_at, review_versions.first_seen_at
    )
)

select
    review_id,
    app_id,
    app_name,
    reviewed_at,
    edited_at,
    stars_before,
    stars_after,
    case
        when exists (
            select 1 from unnest(versions.reply_times) as replies (replied_at)
            where replies.replied_at between versions.reviewed_at and versions.edited_at
        ) then true
        when list_contains(reply_times, timestamp '1970-01-01') then null -- the time is unknown
        when has_reply is not null then false
    end as is_after_reply
from versions
where edited_at > reviewed_at
order by app_id, edited_at, review_id
