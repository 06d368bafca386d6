// Every page, in the order of the navigation. A page is an object of:
//
//   path                    its place in the address: #/PATH?PARAMS
//   label, icon             its entry in the navigation; or else
//   parent                  the path of the entry that it belongs under
//   group                   a heading above its entry
//   tag                     the user's tag that it needs, if any
//   isPresent(overview)     whether this broker has it, if not all do
//   isScoped                whether it narrows to the `vhost` parameter
//   load(params, memory)    fetches its data, every two seconds; `memory` lasts while it is open
//   view(data, params, memory)

import { connection, connections } from "./pages/connections.js";
import { exchange, exchanges } from "./pages/exchanges.js";
import { links } from "./pages/links.js";
import { overview } from "./pages/overview.js";
import { policies } from "./pages/policies.js";
import { queue } from "./pages/queue.js";
import { queues } from "./pages/queues.js";
import { routing } from "./pages/routing.js";
import { rpc, rpcMethod } from "./pages/rpc.js";
import { rpcCall, rpcTrace } from "./pages/rpc-requests.js";
import { users } from "./pages/users.js";
import { vhosts } from "./pages/vhosts.js";
import { volumes } from "./pages/volumes.js";

export const pages = [
  overview,
  rpc,
  rpcMethod,
  rpcCall,
  rpcTrace,
  queues,
  queue,
  exchanges,
  exchange,
  routing,
  connections,
  connection,
  volumes,
  policies,
  links,
  users,
  vhosts,
];
