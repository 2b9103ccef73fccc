select
    aspect_id,
    kind,
    aspect_name,
    description,
    top_terms,
    examples,
    is_critical,
    is_fallback,
    stability,
    named_aspect_id
from warehouse.staging.aspects
order by kind desc, aspect_id asc
