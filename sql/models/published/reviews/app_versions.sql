with versions as (
    select
        app_id,
        app_name,
        app_version,
        min(reviewed_at)::date as first_seen_on,
        max(reviewed_at)::date as last_seen_on,
        count(*) as n_reviews,
        avg(stars) as mean_stars,
        -- Runs of digits compare as numbers, so 4.10 follows 4.9.
        regexp_extract_all(app_version, '\d+')::double[] as version_parts
    from reviews
    group by app_id, app_name, app_version
)

select
    app_id,
    app_name,
    coalesce(app_version, 'unknown') as app_version,
    case
        when app_version is not null
            then row_number() over (
                partition by app_id order by version_parts nulls last, app_version
            )
    end as version_order,
    first_seen_on,
    last_seen_on,
    n_reviews,
    mean_stars
from versions
order by app_id, version_order
