// The OpenAPI document as a card for each route, with a form that sends a request to it.

const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? element("code", "", part) : part));
const terms = (pairs) => joined("dl", "", pairs.flatMap(([name, text]) => [element("dt", "", name), element("dd", "", ...withCode(text))]));
const withRole = (role, className) => Object.assign(element("p", className), { role });

function typeOf(schema) {
  if (schema.$ref) return "object";
  const types = schema.anyOf ? schema.anyOf.map(typeOf) : [schema.type ?? "any"].flat();
  return types.filter((type) => type && type !== "null").join(" or ");
}

function fieldsOf(title, schema) {
  if (!schema?.properties) return [];
  const fields = Object.entries(schema.properties).map(([name, field]) => {
    const optional = schema.required?.includes(name) ? "" : ", optional";
    return [name, `(${typeOf(field)}${optional}) ${field.description ?? ""}`];
  });
  return [element("h3", "", title), terms(fields)];
}

function requestForm(path, example) {
  const body = example && Object.assign(element("textarea", "body", JSON.stringify(example)), { ariaLabel: "Body" });
  const actions = element("div", "actions", withRole("status", "note"), element("button", "", "Send"));
  const reply = element("pre");
  const form = element("form", "request", body || "", actions, withRole("alert", "problem"), reply);
  onSubmit(form, async () => {
    reply.textContent = "";
    const { status, text } = await send(`.${path}`, body?.value);
    const laidOut = await new Response(text).json().then((json) => JSON.stringify(json, null, 2), () => text);
    reply.textContent = `${status}\n${laidOut}`;
  });
  return form;
}

function showRoutes({ paths, components, security }) {
  const schemaOf = (message) => {
    const schema = message?.content?.["application/json"]?.schema;
    return schema?.$ref ? components.schemas[schema.$ref.split("/").pop()] : schema;
  };
  const cards = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, route]) => {
      const request = schemaOf(route.requestBody);
      const errors = Object.entries(route.responses).filter(([status]) => status !== "200");
      return card(
        `${method.toUpperCase()} ${path}`,
        (route.security ?? security).length ? "needs the header Authorization: Bearer KEY" : "",
        element("p", "", route.description),
        ...fieldsOf("Request", request),
        ...fieldsOf("Reply", schemaOf(route.responses["200"])),
        ...(errors.length ? [element("h3", "", "Errors"), terms(errors.map(([status, one]) => [status, one.description]))] : []),
        path === "/" ? "" : requestForm(path, request?.examples[0]),
      );
    }),
  );
  byId("about").textContent = "HTTP reference, from openapi.json";
  byId("routes").replaceChildren(...cards);
}

start("openapi.json", showRoutes, { href: ".", textContent: "Try the model" });
