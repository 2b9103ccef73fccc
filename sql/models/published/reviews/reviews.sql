with complaint_lists as (
    select
        mentions.review_id,
        list_sort(list(aspect_id)) as complaint_aspect_ids
    from warehouse.staging.mentions
    inner join aspects using (aspect_id)
    where aspects.kind = 'named' and mentions.polarity in ('negative', 'mixed')
    group by mentions.review_id
)

select
    review_id,
    reviews.app_id,
    apps.app_name,
    sources.store,
    sources.country,
    reviews.reviewed_at,
    reviews.stars,
    reviews.text,
    review_predictions.language,
    reviews.app_version,
    review_predictions.polarity,
    review_predictions.p_positive,
    review_predictions.reading,
    coalesce(complaint_lists.complaint_aspect_ids, []) as complaint_aspect_ids,
    -- An as-of run (is_released is false) ignores the labels imported after as_of.
    reviews.text in (
        select labels.text from warehouse.main.labels
        where getvariable('is_released') or labels.imported_at::date <= getvariable('as_of')
    ) as is_labelled,
    reviews.thumbs_up,
    -- has_reply is null unless the review has a reply, or a source with replies covered its day.
    case
        when reviews.replied_at is not null then true
        when reply_days.day is not null then false
    end as has_reply,
    -- A reply without a time is stored with the Unix epoch as its time.
    nullif(reviews.replied_at, timestamp '1970-01-01') as replied_at,
    case
        -- A date without a time of day is stored as midnight.
        when sources.is_dated_by_day or reviews.replied_at = reviews.replied_at::date then null
        when reviews.replied_at >= reviews.reviewed_at
            then date_diff('second', reviews.reviewed_at, reviews.replied_at) / 3600
    end as hours_to_reply,
    case
        when reviews.replied_at::date >= reviews.reviewed_at::date
            then reviews.replied_at::date - reviews.reviewed_at::date
    end as days_to_reply,
    surge_days.day is not null as is_surge_day
from warehouse.staging.reviews
inner join apps using (app_id)
left join review_sources as sources using (review_id)
left join warehouse.staging.review_predictions using (review_id)
left join complaint_lists using (review_id)
left join reply_coverage_days as reply_days
    on
        sources.app_id = reply_days.app_id
        and sources.store = reply_days.store
        and sources.day = reply_days.day
left join surge_days
    on reviews.app_id = surge_days.app_id and reviews.reviewed_at::date = surge_days.day
order by reviews.app_id, reviews.reviewed_at, review_id
