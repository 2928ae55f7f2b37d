// Every operation but the token request uses the `oauth` scheme. By default, Swagger UI sends
// no token after Basic credentials or a token from "Try it out", so both authorize that scheme.

function getOauthScheme() {
  return { name: "oauth", schema: ui.specSelectors.securityDefinitions().get("oauth") };
}

/** Use the token of a successful token response for later requests. */
function storeToken(response) {
  if (response.ok && new URL(response.url).pathname === "/oauth/token") {
    ui.authActions.authorizeOauth2({ auth: getOauthScheme(), token: response.body });
  }
  return response;
}

/** Wrap the `authorize` action, to exchange Basic credentials for a token. */
function wrapAuthorize(authorize) {
  return (credentials) => {
    const result = authorize(credentials);
    const basic = credentials.clientSecret?.value;
    if (basic) {
      const oauth = getOauthScheme();
      const flow = oauth.schema.getIn(["flows", "clientCredentials"]);
      const client = { clientId: basic.username, clientSecret: basic.password, scopes: [] };
      ui.errActions.clear({ authId: oauth.name });
      ui.authActions.authorizeApplication({ ...oauth, ...client, schema: flow });
    }
    return result;
  };
}

const ui = SwaggerUIBundle({
  url: "/openapi.json",
  dom_id: "#reference",
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  validatorUrl: null, // The default sends the document's URL to another host.
  responseInterceptor: storeToken,
  plugins: [() => ({ statePlugins: { auth: { wrapActions: { authorize: wrapAuthorize } } } })],
});
